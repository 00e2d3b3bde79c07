#pragma once

#include <ATen/Version.h>

#include <cstdint>

namespace braid {

enum class InstructionSet : uint8_t { Baseline, Avx2, Avx512 };

/// The one that ATen chose for its own kernels, so ATEN_CPU_CAPABILITY steers both.
inline InstructionSet instruction_set() {
  static const InstructionSet chosen = [] {
    const std::string name = at::get_cpu_capability();
    if (name == "AVX512") return InstructionSet::Avx512;
    return name == "AVX2" ? InstructionSet::Avx2 : InstructionSet::Baseline;
  }();
  return chosen;
}

inline int64_t register_bytes() {
  if (instruction_set() == InstructionSet::Avx512) return 64;
  return instruction_set() == InstructionSet::Avx2 ? 32 : 16;
}

inline int64_t float_lanes() { return register_bytes() / static_cast<int64_t>(sizeof(float)); }

}  // namespace braid
