// Products of matrices that are too small to repay packing, alone or in a batch. Each sum takes its terms in order, so
// the bits depend on neither the strides nor the batch.

#include "backend/cpu/calls/batch_of_products.h"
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
        count_(matrices_in(call, values)),
        work_(products_of<Number>(call, values)),
        threads_(threads_for(count_ * work_.rows * work_.depth * work_.columns, kSmallMultiplicationsOfAThread)) {
    threading = threading_of(threads_);
  }

 private:
  bool compute(Frame& frame) override {
    const BatchOfProducts<Number> work = located(work_, call_, frame);
    share_out(count_, threads_, [&](int64_t first, int64_t end) { loops_.multiply(work, first, end); });
    return true;
  }

  const calls::Product call_;
  const SmallMatrixLoops<Number>& loops_;
  const int64_t count_;
  const BatchOfProducts<Number> work_;
  const int64_t threads_;
};

class OwnSmallProducts final : public OwnKernels<calls::Product> {
 public:
  bool accepts(const calls::Product& call) const override {
    return is_plain_product_of(call, c10::kFloat) || is_plain_product_of(call, c10::kDouble);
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
