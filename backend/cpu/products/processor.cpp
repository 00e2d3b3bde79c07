#include "backend/cpu/products/processor.h"

#include <ATen/cpu/Utils.h>
#include <unistd.h>

#include <algorithm>

#include "lowering/codegen/cpu/instruction_set.h"

namespace braid {
namespace {

constexpr int64_t kSmallestCache = 256 << 10, kLargestCache = 1 << 20;

Processor examine_processor() {
  const bool has_avx512 = instruction_set() == InstructionSet::Avx512;
  const VectorKernels* const narrower = instruction_set() == InstructionSet::Avx2 ? &kAvx2Kernels : nullptr;
  return {.kernels = has_avx512 ? &kAvx512Kernels : narrower,
          .second_level_bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallestCache, kLargestCache),
          .multiplies_pairs = has_avx512 && __builtin_cpu_supports("avx512bf16") != 0,
          .has_vnni = at::cpu::get_cpu_capabilities().at(has_avx512 ? "avx512_vnni" : "avx_vnni").toBool(),
          .has_amx = at::cpu::get_cpu_capabilities().at("amx_tile").toBool(),
          .has_tuned_mkl = __builtin_cpu_is("intel") != 0};
}

}  // namespace

const Processor& processor() {
  static const Processor examined = examine_processor();
  return examined;
}

}  // namespace braid
