#include "backend/cpu/calls/own_call.h"
#include "backend/cpu/calls/weights.h"
#include "backend/cpu/products/product.h"

namespace braid {
namespace {

/// Below these, for one matrix of a batch, ATen is as fast or faster.
constexpr int64_t kFewestResults = 256, kFewestMultiplications = 16'384;
/// In a thin product this deep, fewer results will do.
constexpr int64_t kGreatDepth = 1024, kFewestResultsIfDeep = 32;
/// A single column fills one lane, and a product this shallow has nothing to hide that behind.
constexpr int64_t kFewestTermsForAColumn = 32;
/// On Intel's processors, a float32 result that is wider than this both ways repays MKL's packing.
constexpr int64_t kWidestOnIntel = 128;

/// The factors are the last two operands.
bool suits_product(const std::vector<Operand>& operands, c10::function_ref<int64_t(Sym)> value_of) {
  const View& left = operands.end()[-2].view;
  const int64_t rows = value_of(left.sizes.end()[-2]), depth = value_of(left.sizes.back());
  const int64_t columns = value_of(operands.back().view.sizes.back());
  const bool has_better_library = left.dtype == c10::kBFloat16
                                      ? processor().has_amx
                                      : processor().is_intel && std::min(rows, columns) > kWidestOnIntel;
  if (columns == 1 && depth < kFewestTermsForAColumn) return false;
  const int64_t fewest_results = depth >= kGreatDepth ? kFewestResultsIfDeep : kFewestResults;
  return !has_better_library && rows * columns >= fewest_results && rows * columns * depth >= kFewestMultiplications;
}

/// The matrices of a tensor's last two dimensions.
Matrices matrices_of(const at::Tensor& tensor) {
  return {Elements(tensor), tensor.dim() == 3 ? Walk::along(tensor, 0) : Walk(), Walk::along(tensor, -2),
          Walk::along(tensor, -1)};
}

void run_product(const at::Tensor& left, const at::Tensor& bias, Frame& frame) {
  const size_t last = frame.call().operands.size() - 1;
  const Weight right =
      left.dim() == 2 ? weight_of(frame, last, 1, left.size(0)) : Weight{frame.operand_at_any_strides(last)};
  const at::Tensor out = frame.result(0);
  const Product product{matrices_of(left), right.packed ? *right.packed : matrices_of(right.tensor), matrices_of(out),
                        bias.defined() ? matrices_of(bias.expand(out.sizes())) : Matrices()};
  const Epilogue epilogue = frame.take_epilogue();
  multiply(product, [&](int64_t index, Range rows, Range columns) {
    epilogue.apply({index * product.rows() + rows.first, rows.count, columns.first, columns.count});
  });
}

bool run_without_bias(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  run_product(arguments[0].toTensor(), {}, frame);
  return true;
}

bool run_with_bias(c10::ArrayRef<c10::IValue> arguments, Frame& frame) {
  enum Argument : uint8_t { kBias, kLeft, kRight, kBeta, kAlpha };
  const at::Tensor& bias = arguments[kBias].toTensor();
  const bool is_host_number = frame.call().operands.size() == 2;
  if (is_host_number || !arguments[kBeta].toScalar().equal(1) || !arguments[kAlpha].toScalar().equal(1)) return false;
  run_product(arguments[kLeft].toTensor(), bias, frame);
  return true;
}

bool add_product(c10::ArrayRef<c10::IValue> /*arguments*/, Frame& frame) {
  if (!suits_product(frame.call().operands, [&](Sym size) { return size.in(frame.execution().values()); }))
    return false;
  const at::Tensor total = frame.operand(0), left = frame.operand(1), right = frame.operand(2);
  multiply({matrices_of(left), matrices_of(right), matrices_of(total), matrices_of(total)});
  return true;
}

}  // namespace

const OwnOp kProduct{"braid::product", suits_product, run_without_bias, /*column_dim=*/-1, /*weight=*/-1, add_product};
const OwnOp kProductWithBias{"braid::product",  suits_product, run_with_bias,
                             /*column_dim=*/-1, /*weight=*/-1, add_product};

}  // namespace braid
