// Products of matrices that are too small to repay packing, alone or in a batch. Each sum takes its terms in order, so
// the bits depend on neither the strides nor the batch.

#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/products/processor.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// About 10 microseconds of work.
constexpr int64_t kSmallMultiplicationsOfAThread = 1 << 16;

template <class Number>
class PreparedSmallProducts final : public OwnCall {
 public:
  PreparedSmallProducts(const calls::Product& call, c10::IntArrayRef values, const SmallMatrixLoops<Number>& loops)
      : OwnCall("braid::small_products"),
        call_(call),
        loops_(loops),
        count_(call.is_batched() ? call.result.sizes[0].in(values) : 1),
        work_{call.rows().in(values),
              call.depth().in(values),
              call.columns().in(values),
              strides_of<const Number>(&call.left, values),
              strides_of<const Number>(&call.right, values),
              strides_of<const Number>(call.bias, values),
              strides_of<Number>(&call.result, values)},
        threads_(threads_for(count_ * work_.rows * work_.depth * work_.columns, kSmallMultiplicationsOfAThread)) {
    threading = threading_of(threads_);
  }

 private:
  /// A dimension that it lacks or has once gets a stride of 0, as a bias needs.
  template <class Element>
  static Batch<Element> strides_of(const View* view, c10::IntArrayRef values) {
    const auto stride = [&](int64_t dims_after) -> int64_t {
      const int64_t dim = view != nullptr ? view->dim() - 1 - dims_after : -1;
      return dim >= 0 && view->sizes[dim].in(values) > 1 ? view->strides[dim].in(values) : 0;
    };
    return {nullptr, stride(2), stride(1), stride(0)};
  }

  bool compute(Frame& frame) override {
    SmallProducts<Number> work = work_;
    work.left.data = static_cast<const Number*>(frame.address(call_.left));
    work.right.data = static_cast<const Number*>(frame.address(call_.right));
    if (call_.bias != nullptr) work.bias.data = static_cast<const Number*>(frame.address(*call_.bias));
    work.out.data = static_cast<Number*>(frame.address(call_.result));
    share_out(count_, threads_, [&](int64_t first, int64_t end) { loops_.multiply(work, first, end); });
    return true;
  }

  const calls::Product call_;
  const SmallMatrixLoops<Number>& loops_;
  const int64_t count_;
  const SmallProducts<Number> work_;
  const int64_t threads_;
};

class OwnSmallProducts final : public OwnKernels<calls::Product> {
 public:
  bool accepts(const calls::Product& call) const override {
    const c10::ScalarType dtype = call.result.dtype;
    const auto has_dtype = [&](const View* view) { return view == nullptr || view->dtype == dtype; };
    const std::initializer_list<const View*> views{&call.left, &call.right, call.bias, &call.result};
    return call.is_plain_sum && (dtype == c10::kFloat || dtype == c10::kDouble) && call.left.dim() > 1 &&
           call.right.dim() > 1 && std::ranges::all_of(views, has_dtype) && are_plain(views);
  }

  std::unique_ptr<PreparedCall> prepare(const calls::Product& call, c10::IntArrayRef values) const override {
    const int64_t columns = call.columns().in(values);  // one would fill one lane
    if (columns == 1 || std::max({call.rows().in(values), call.depth().in(values), columns}) > kLargestSmallFactor)
      return nullptr;
    if (call.result.dtype == c10::kFloat)
      return std::make_unique<PreparedSmallProducts<float>>(call, values, kernels().small_floats);
    return std::make_unique<PreparedSmallProducts<double>>(call, values, kernels().small_doubles);
  }
};

}  // namespace

void add_small_products(Implementations& implementations) { implementations.add(std::make_shared<OwnSmallProducts>()); }

}  // namespace braid
