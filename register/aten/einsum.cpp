// An einsum of two tensors is mostly one product among a dozen views, which take ten times as long to make as the
// product takes to record. So where no gradient is needed, the views that ATen chose are remembered for the next call.

#include <ATen/autocast_mode.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/einsum_native.h>
#include <ATen/ops/mul.h>

#include <deque>

#include "backend/record/watcher.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/target/backing.h"
#include "register/registrations.h"

namespace braid {
namespace {

/// More than the body of a loop has, and few enough to search.
constexpr size_t kMostRemembered = 16;

/// An einsum that amounts to one GEMM on views of its inputs.
struct OneProduct {
  struct Factor {
    size_t input;
    Layout layout;
    /// Relative to the input's own offset.
    int64_t offset;
  };

  at::Tensor of(at::TensorList inputs) const {
    const auto view_for = [&](const Factor& factor) {
      const at::Tensor& input = inputs[factor.input];
      return tensor_on(input.storage(), factor.layout, input.storage_offset() + factor.offset);
    };
    const at::Tensor left = view_for(factors[0]), right = view_for(factors[1]);
    return (sums ? at::bmm(left, right) : at::mul(left, right)).as_strided(result.sizes, result.strides);
  }

  c10::SmallVector<Factor, 2> factors;
  bool sums = false;
  Layout result;
};

/// Watches ATen's einsum for a single product of views of the inputs.
class ProductWatcher final : public Watcher {
 public:
  explicit ProductWatcher(at::TensorList inputs) : inputs_(inputs) { current_ = this; }
  ProductWatcher(const ProductWatcher&) = delete;
  ProductWatcher& operator=(const ProductWatcher&) = delete;
  ~ProductWatcher() { current_ = nullptr; }

  std::optional<OneProduct> found_for(const at::Tensor& result) {
    if (other_events_ > 0 || product_.factors.size() != 2 || result.storage_offset() != 0) return std::nullopt;
    product_.result = Layout::of(result);
    return product_;
  }

  void append(const Call& call, const Signature& signature, c10::ArrayRef<c10::IValue> /*returned*/) override {
    product_.sums = call.op->name() == "bmm";
    if (!product_.sums && call.op->name() != "mul.Tensor") ++other_events_;
    for (size_t k = 0; k < signature.tensors.size(); ++k) {
      const c10::TensorImpl& factor = *signature.tensors[k];
      const size_t input = factor.storage().is_alias_of(inputs_[0].storage()) ? 0 : 1;
      product_.factors.push_back({input, call.operands[k], factor.storage_offset() - inputs_[input].storage_offset()});
    }
  }
  void refuse(const std::string& /*what*/) override { ++other_events_; }
  void keep(const std::shared_ptr<CallTable>& /*table*/) override {}
  // An einsum has no tensor of another device, and draws nothing.
  at::Tensor constant_of(const at::Tensor& /*foreign*/) override { TORCH_INTERNAL_ASSERT(false); }
  void expect_draw(const c10::GeneratorImpl* /*generator*/) override { TORCH_INTERNAL_ASSERT(false); }

 private:
  at::TensorList inputs_;
  OneProduct product_;
  int other_events_ = 0;
};

/// Whether nothing but the device would see the ops that it is made of.
bool is_unobserved(at::TensorList inputs) {
  constexpr c10::DispatchKeySet kPlain({c10::DispatchKey::PrivateUse1, c10::DispatchKey::AutogradPrivateUse1,
                                        c10::DispatchKey::ADInplaceOrView, c10::DispatchKey::AutocastPrivateUse1});
  const auto is_plain = [&](const at::Tensor& input) {
    return input.is_privateuseone() && kPlain.has_all(input.key_set()) && input.numel() > 0 &&
           !(input.requires_grad() && c10::GradMode::is_enabled()) && !input._fw_grad(/*level=*/0).defined();
  };
  return std::ranges::all_of(inputs, is_plain) && Watcher::current() == nullptr &&
         c10::default_included_set.has_all(c10::impl::tls_local_dispatch_key_set().included_) &&
         !at::autocast::is_autocast_enabled(kBraid);
}

at::Tensor einsum(std::string_view equation, at::TensorList inputs, at::OptionalIntArrayRef path) {
  // With one storage, it would not show which input a factor is from.
  if (inputs.size() != 2 || path || !is_unobserved(inputs) || inputs[0].is_alias_of(inputs[1]))
    return at::native::einsum(equation, inputs, path);
  struct Remembered {
    std::string equation;
    std::array<Layout, 2> inputs;
    std::optional<OneProduct> product;
  };
  thread_local std::deque<Remembered> latest_first;
  const std::array layouts{Layout::of(inputs[0]), Layout::of(inputs[1])};
  const auto known = std::ranges::find_if(
      latest_first, [&](const Remembered& each) { return each.equation == equation && each.inputs == layouts; });
  if (known != latest_first.end()) {
    // A copy, since a signal's handler may run inside the product and call this again.
    const std::optional<OneProduct> product = known->product;
    return product ? product->of(inputs) : at::native::einsum(equation, inputs);
  }
  ProductWatcher watcher(inputs);
  at::Tensor result = at::native::einsum(equation, inputs);
  if (latest_first.size() == kMostRemembered) latest_first.pop_back();
  latest_first.push_front({std::string(equation), layouts, watcher.found_for(result)});
  return result;
}

}  // namespace

void register_einsum() {
  for (const c10::DispatchKey key : {c10::DispatchKey::AutogradPrivateUse1, c10::DispatchKey::PrivateUse1})
    library_for("aten", key).impl("einsum", &einsum);
}

}  // namespace braid
