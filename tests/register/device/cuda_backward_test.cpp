#include <ATen/core/Tensor.h>
#include <ATen/ops/ones.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <gtest/gtest.h>

namespace braid {
namespace {

std::string error_of_backward(const at::Tensor& output, const at::Tensor& gradient) {
  try {
    output.backward(gradient);
  } catch (const c10::Error& error) {
    return error.msg();
  }
  return "";
}

/// The engine treats every accelerator but Braid as it treats CUDA, and this one needs no hardware to pretend.
at::Tensor on_another_accelerator() {
  static const c10::impl::FakeGuardImpl<c10::kHPU> guard;
  c10::impl::registerDeviceGuard(c10::kHPU, &guard);
  return at::detail::make_tensor<c10::TensorImpl>(c10::DispatchKeySet(c10::DispatchKey::HPU),
                                                  caffe2::TypeMeta::Make<float>(), c10::Device(c10::kHPU, 0));
}

TEST(CudaBackward, NamesTheCauseAndTheCure) {
  const c10::AutogradState before = c10::AutogradState::get_tls_state();
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const std::string error = error_of_backward(on_another_accelerator().requires_grad_(), on_another_accelerator());
  c10::AutogradState::set_tls_state(before);
  EXPECT_NE(error.find("a process that does not load Braid"), std::string::npos) << error;
}

TEST(CudaBackward, OtherErrorsKeepTheirWords) {
  const at::Tensor output = at::ones({2}).requires_grad_().exp();
  EXPECT_EQ(error_of_backward(output, at::ones({2})), "");
  EXPECT_NE(error_of_backward(output, at::ones({2})).find("a second time"), std::string::npos);
}

}  // namespace
}  // namespace braid
