#include "backend/cuda/native/mask_kernel.h"

#include <ATen/ceil_div.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/equal.h>
#include <ATen/ops/native_dropout.h>

#include "backend/cuda/dropout/mask_draw.h"
#include "backend/target/target.h"
#include "lowering/options.h"

namespace braid {
namespace {

constexpr const char* kMaskEntry = R"(
extern "C" __global__ void KERNEL(const MaskKernelArguments draw) {
  draw_share_of_mask(draw, blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}
)";

/// The most threads that ATen's dropout launches. They loop over any further elements.
int64_t resident_threads() {
  const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
  return gpu.multiProcessorCount * (gpu.maxThreadsPerMultiProcessor / kMaskBlockThreads) * kMaskBlockThreads;
}

void take_state(at::CUDAGeneratorImpl& generator, MaskKernelArguments& draw) {
  const std::lock_guard lock(generator.mutex_);
  const at::PhiloxCudaState state = generator.philox_cuda_state(mask_offset_step(draw.elements, resident_threads()));
  if (state.captured_) {
    draw.seed_place = reinterpret_cast<const long long*>(state.seed_.ptr);
    draw.offset_place = reinterpret_cast<const long long*>(state.offset_.ptr);
    draw.offset = state.offset_intragraph_;
  } else {
    draw.seed = state.seed_.val;
    draw.offset = state.offset_.val;
  }
}

/// The seed and the offset are chosen to exercise both 32-bit halves of Philox's key and counter.
at::Generator generator_for_a_trial() {
  constexpr uint64_t kSeed = 0x0123456789ABCDEF, kOffset = 0x7'FFFF'FFFC;
  at::Generator generator = target().new_generator();
  generator.set_current_seed(kSeed);
  generator.set_offset(kOffset);
  return generator;
}

}  // namespace

MaskKernel& MaskKernel::instance() {
  static auto& only = *new MaskKernel;  // leaked: CUDA is gone by the time of static destructors
  return only;
}

MaskKernel::MaskKernel() : binary_(std::string(kMaskKernelText) + kMaskEntry) {
  if (!binary_.read_from_cache()) CudaBinary::compile({&binary_});
}

void MaskKernel::draw(const Kind& kind, const at::Generator& generator, const at::Tensor& mask,
                      const at::Tensor& scale) {
  MaskKernelArguments draw{.mask = static_cast<unsigned char*>(mask.mutable_data_ptr()),
                           .elements = mask.numel(),
                           .width = static_cast<unsigned>(kind.width),
                           .threshold = mask_threshold(kind.probability, kind.dtype),
                           .scale_place = scale.mutable_data_ptr<double>(),
                           .scale = dropout_scale(kind.probability, kind.dtype)};
  take_state(*generator.get<at::CUDAGeneratorImpl>(), draw);
  const int64_t threads = std::min(mask.numel() / kind.width, resident_threads());
  void* parameter = &draw;
  binary_.launch(dim3(at::ceil_div(threads, kMaskBlockThreads)), dim3(kMaskBlockThreads), &parameter);
}

bool MaskKernel::matches_aten(c10::ScalarType dtype, int64_t width) {
  if (const auto known = verdicts_.find({dtype, width}); known != verdicts_.end()) return known->second;
  constexpr double kProbability = 0.3;
  // An odd count of groups makes ATen choose this width. There are enough for some threads to draw a second time.
  const int64_t groups = resident_threads() * (width == 1 ? 4 : 1) + kMaskBlockThreads + 1;
  const at::TensorOptions on_gpu = at::device(target().device());
  const at::Generator atens = generator_for_a_trial(), ours = generator_for_a_trial();
  at::Tensor expected;
  target().with_generator(atens, [&] {
    expected = std::get<1>(at::native_dropout(at::empty({groups * width}, on_gpu.dtype(dtype)), kProbability, true));
  });
  const at::Tensor mask = at::empty_like(expected);
  draw({kProbability, dtype, width}, ours, mask, at::empty({}, on_gpu.dtype(c10::kDouble)));
  const bool matches = ours.get_offset() == atens.get_offset() && at::equal(mask.cpu(), expected.cpu());
  if (!matches && dumping(DumpTopic::Fallback))
    dump("dropout", c10::str("ATen draws the masks of ", dtype, " in groups of ", width, ", since Braid's differ"));
  return verdicts_[{dtype, width}] = matches;
}

}  // namespace braid
