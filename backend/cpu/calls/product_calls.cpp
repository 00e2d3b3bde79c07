#include "backend/cpu/calls/product_calls.h"

#include "backend/cpu/calls/library_choice.h"
#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/own_kernels.h"
#include "backend/cpu/calls/weights.h"
#include "backend/cpu/products/multiply.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

/// Those of an array's last two dimensions.
Matrices matrices_of(const Array& array) {
  const int64_t rows = array.dim() - 2;
  return {array.start, rows > 0 ? Walk::along(array, 0) : Walk(), Walk::along(array, rows),
          Walk::along(array, rows + 1)};
}

FewRows few_rows_for(const Product& form, c10::ScalarType dtype) {
  const bool is_in_passes =
      form.right.rows.run().stride == 1 && is_product_in_passes(dtype, form.rows(), form.depth(), form.columns());
  return is_in_passes ? FewRows::Always : FewRows::IfFew;
}

class PreparedProduct final : public OwnCall {
 public:
  PreparedProduct(const calls::Product& call, c10::IntArrayRef values, PreparedPrologue prologue)
      : OwnCall("braid::product"), call_(call), prologue_(std::move(prologue)), weight_(weight_of(call, values)) {
    const auto matrices = [&](const View& view) { return matrices_of(PreparedArray(&view, values).shape()); };
    const PreparedArray result(&call.result, values);
    product_ = {matrices(call.left), matrices(call.right), matrices_of(result.shape())};
    product_.left.computed = prologue_.in_place_of(call.left);
    product_.right.computed = prologue_.in_place_of(call.right);
    plain_right_ = product_.right;
    if (call.bias != nullptr)
      product_.bias = matrices_of(PreparedArray(call.bias, values).broadcast_to(result.shape().sizes).shape());
    product_.few_rows = few_rows_for(product_, call.left.dtype);
    product_.few_columns = few_rows_for(product_.transposed(), call.left.dtype);
    threading = threading_of(multiplier_.prepare(product_));
  }

 private:
  static PreparedWeight weight_of(const calls::Product& call, c10::IntArrayRef values) {
    const bool may_be_kept = !call.is_batched() && !call.adds_to_result();
    return {call.right, PreparedArray(&call.right, values).shape(), may_be_kept ? std::optional(1) : std::nullopt};
  }

  bool compute(Frame& frame) override {
    const auto locate = [&](Matrices& matrices, const View& view) {
      matrices.start.data = static_cast<char*>(frame.address(view));
    };
    // The other operands come first, because making one of them plain would move a weight that shares its memory.
    prologue_.bind(frame);
    if (product_.left.computed == nullptr) locate(product_.left, call_.left);
    if (call_.bias != nullptr) locate(product_.bias, *call_.bias);
    locate(product_.out, call_.result);
    const PreparedWeight::InRun right = plain_right_.computed == nullptr
                                            ? weight_.in(frame, product_.rows())
                                            : PreparedWeight::InRun{plain_right_.start, {}};
    plain_right_.start = right.start;
    product_.right = right.in_use.packed.value_or(plain_right_);
    const Epilogue epilogue = frame.take_epilogue();
    multiplier_.run(product_, [&](int64_t index, Range rows, Range columns) {
      epilogue.apply({index * product_.rows() + rows.first, rows.count, columns.first, columns.count});
    });
    return true;
  }

  const calls::Product call_;
  PreparedPrologue prologue_;
  const PreparedWeight weight_;
  Product product_;
  Matrices plain_right_;
  Multiplier multiplier_;
};

class OwnProducts final : public OwnKernels<calls::Product> {
 public:
  bool accepts(const calls::Product& call) const override { return is_own_product(call); }

  std::unique_ptr<PreparedCall> prepare(const calls::Product& call, c10::IntArrayRef values) const override {
    return suits(call, sizes_in(values)) ? prepare_own_product(call, values, {}) : nullptr;
  }

  std::optional<int64_t> column_dim(const calls::Product& call) const override {
    return suits(call, std::mem_fn(&Sym::hint)) ? std::optional(call.result.dim() - 1) : std::nullopt;
  }

 private:
  static bool suits(const calls::Product& call, calls::SizeOf size_of) {
    return !is_product_for_aten(call.left.dtype, size_of(call.rows()), size_of(call.depth()), size_of(call.columns()));
  }
};

}  // namespace

bool is_own_product(const calls::Product& call) {
  return call.is_plain_sum && are_plain_floats({&call.left, &call.right, call.bias, &call.result});
}

std::unique_ptr<PreparedCall> prepare_own_product(const calls::Product& call, c10::IntArrayRef values,
                                                  PreparedPrologue prologue) {
  return std::make_unique<PreparedProduct>(call, values, std::move(prologue));
}

void add_products(Implementations& implementations) { implementations.add(std::make_shared<OwnProducts>()); }

}  // namespace braid
