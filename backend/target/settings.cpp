#include "backend/target/settings.h"

#include "backend/target/target.h"
#include "lowering/codegen/cpu/subnormals.h"

namespace braid {
namespace {

using Reduction = at::CuBLASReductionOption;

constexpr std::array kPrecisionOps{at::Float32Op::MATMUL, at::Float32Op::CONV};

at::Float32Backend precision_backend() { return target().traits.precision_backend; }

}  // namespace

Settings Settings::current() {
  const at::Context& context = at::globalContext();
  const at::Float32Precision of_matmul = context.float32Precision(precision_backend(), kPrecisionOps[0]);
  return {c10::get_default_dtype_as_scalartype(),
          {of_matmul, context.float32Precision(precision_backend(), kPrecisionOps[1])},
          context.allowFP16ReductionCuBLAS(),
          context.allowBF16ReductionCuBLAS(),
          subnormal_mode(),
          of_matmul == at::Float32Precision::TF32 && at::NoTF32Guard::should_disable_tf32(),
          context.allowFP16AccumulationCuBLAS(),
          context.deterministicAlgorithms(),
          context.deterministicAlgorithmsWarnOnly(),
          context.userEnabledCuDNN(),
          context.benchmarkCuDNN(),
          context.deterministicCuDNN(),
          context.userEnabledMkldnn()};
}

int64_t Settings::code() const {
  auto code = static_cast<int64_t>(default_dtype);
  for (const at::Float32Precision precision : matmul_and_convolution) code = 8 * code + static_cast<int64_t>(precision);
  for (const Reduction reduction : {half_reduction, bfloat16_reduction})
    code = 8 * code + static_cast<int64_t>(reduction);
  code = code * 2 * kSubnormalBits + subnormals;
  for (const bool flag : {forbids_tf32, half_accumulation, deterministic, warn_only, cudnn, cudnn_benchmark,
                          cudnn_deterministic, onednn}) {
    code = 2 * code + (flag ? 1 : 0);
  }
  return code;
}

uint64_t Settings::code_for_plans() const {
  uint64_t code = 0;
  for (const bool flag :
       {is_full(matmul_and_convolution[0]) || forbids_tf32, is_full(matmul_and_convolution[1]), cudnn})
    code = 2 * code + (flag ? 1 : 0);
  return code;
}

Settings Settings::safe_for_other_threads() const {
  const Settings now = current();
  Settings safe = *this;
  safe.default_dtype = now.default_dtype;
  safe.subnormals = now.subnormals;
  safe.forbids_tf32 = now.forbids_tf32;
  for (size_t k = 0; k < kPrecisionOps.size(); ++k) {
    if (!is_full(matmul_and_convolution[k])) safe.matmul_and_convolution[k] = now.matmul_and_convolution[k];
  }
  // The later options are the more precise.
  safe.half_reduction = std::max(half_reduction, now.half_reduction);
  safe.bfloat16_reduction = std::max(bfloat16_reduction, now.bfloat16_reduction);
  safe.half_accumulation = half_accumulation && now.half_accumulation;
  safe.deterministic = deterministic || now.deterministic;
  safe.warn_only = warn_only || now.warn_only || deterministic != now.deterministic;
  safe.cudnn_deterministic = cudnn_deterministic || now.cudnn_deterministic;
  safe.cudnn_benchmark = cudnn_benchmark && now.cudnn_benchmark;
  return safe;
}

bool Settings::are_current_for_process() const {
  const Settings now = current();
  return now == *this || now == safe_for_other_threads();
}

void Settings::apply_to_process() const {
  at::Context& context = at::globalContext();
  for (size_t k = 0; k < kPrecisionOps.size(); ++k) {
    const at::Float32Precision wanted = matmul_and_convolution[k];
    if (context.float32Precision(precision_backend(), kPrecisionOps[k]) == wanted) continue;
    // cuBLAS refuses to run while the older matmul flag disagrees with the newer one, and only this call sets both.
    if (precision_backend() == at::Float32Backend::CUDA && kPrecisionOps[k] == at::Float32Op::MATMUL)
      context.setAllowTF32CuBLAS(wanted == at::Float32Precision::TF32);
    context.setFloat32Precision(precision_backend(), kPrecisionOps[k], wanted);
  }
  context.setAllowFP16ReductionCuBLAS(half_reduction == Reduction::AllowReducedPrecisionWithSplitK,
                                      half_reduction != Reduction::DisallowReducedPrecisionDisallowSplitK);
  context.setAllowBF16ReductionCuBLAS(bfloat16_reduction == Reduction::AllowReducedPrecisionWithSplitK,
                                      bfloat16_reduction != Reduction::DisallowReducedPrecisionDisallowSplitK);
  context.setAllowFP16AccumulationCuBLAS(half_accumulation);
  context.setDeterministicAlgorithms(deterministic, warn_only);
  context.setUserEnabledCuDNN(cudnn);
  context.setBenchmarkCuDNN(cudnn_benchmark);
  context.setDeterministicCuDNN(cudnn_deterministic);
  context.setUserEnabledMkldnn(onednn);
}

SettingsScope::SettingsScope(const Settings& recorded) : own_subnormals_(subnormal_mode()) {
  set_subnormal_mode(recorded.subnormals);
  if (recorded.forbids_tf32) without_tf32_.emplace();
  if (recorded.are_current_for_process()) return;
  users_ = Settings::current();
  recorded.safe_for_other_threads().apply_to_process();
}

SettingsScope::~SettingsScope() {
  if (users_) users_->apply_to_process();
  set_subnormal_mode(own_subnormals_);
}

}  // namespace braid
