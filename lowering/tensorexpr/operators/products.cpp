// Cross products, and matrix products that are too thin or too small for a library to do well.

#include "lowering/tensorexpr/operators/operators.h"

namespace braid::te {
namespace {

/// The factors of `mm` or `bmm`.
struct Factors {
  Sym rows() const { return left.sizes[left.dim() - 2]; }
  Sym depth() const { return left.sizes.back(); }
  Sym columns() const { return right.sizes.back(); }
  bool has_a_vector() const { return rows().is(1) || columns().is(1); }
  /// For a matrix-vector product: whether the matrix is contiguous along K.
  bool has_adjacent_terms() const {
    return (rows().is(1) ? right.strides[right.dim() - 2] : left.strides.back()).is(1);
  }

  const View &left, &right;
};

/// A product with one row or column is a sum over a matrix that is read once.
bool is_matrix_vector_product(const OpBuilder& op, const Factors& factors) {
  const bool has_float_sums = op.result_dtype() == DType::Float || op.result_dtype() == DType::BFloat16;
  if (!has_float_sums || !factors.has_a_vector()) return false;
  // This is how `einsum` spells a weighted sum of tensors, which then need not be stored.
  if (factors.left.dim() == 3) return factors.left.sizes[0].is(1) && op.result_dtype() == DType::Float;
  const Sym elements = factors.rows() * factors.depth() * factors.columns();
  if (op.result_dtype() != DType::Float || !factors.has_adjacent_terms())
    return op.chooses_at_most(elements, op.costs().operators.largest_slowly_fused_matrix);
  return factors.columns().is(1) || op.chooses_at_most(elements, op.costs().operators.largest_fused_weight);
}

/// Up to this many points are too few to repay a kernel with its lanes along them.
constexpr int64_t kMostPointsOfASmallProduct = 255;

/// An outer product is pointwise, and so are tiny matrices once their sums are written out: a batch of them, or one
/// that maps many points. A batch of short rows times a vector is how a state is read in a scan.
bool has_short_sums(const OpBuilder& op, const Factors& factors) {
  if (op.result_dtype() != DType::Float && op.result_dtype() != DType::Double) return false;
  if (factors.depth().is(1)) return true;
  const auto is_tiny = [&](Sym size) { return op.chooses_at_most(size, op.costs().loops.tiny_axis); };
  if (factors.left.dim() == 2) {
    const auto is_many = [&](Sym size) { return !op.chooses_at_most(size, kMostPointsOfASmallProduct); };
    return is_tiny(factors.depth()) &&
           (is_tiny(factors.columns()) ? is_many(factors.rows())
                                       : is_tiny(factors.rows()) && is_many(factors.columns()));
  }
  if (is_tiny(factors.depth()) && is_tiny(factors.rows()) && is_tiny(factors.columns())) return true;
  // Shorter rows leave lanes idle, and longer ones are summed in double.
  return factors.columns().is(1) && !factors.rows().is(1) && factors.has_adjacent_terms() &&
         op.chooses_at_most(factors.depth(), op.costs().sums.most_terms_in_order) &&
         !op.chooses_at_most(factors.depth(), op.costs().operators.fewest_terms_of_a_fused_row - 1);
}

template <size_t kFirstMatrix>
bool thin_product(OpBuilder& op) {
  const Factors factors{op.view(kFirstMatrix), op.view(kFirstMatrix + 1)};
  if (!op.costs().operators.fuses_thin_products || (kFirstMatrix > 0 && op.is_number(0))) return false;
  if (!is_matrix_vector_product(op, factors) && !has_short_sums(op, factors)) return false;
  // The terms come first, and then the result's dimensions.
  Syms domain = op.operation().results[0].sizes;
  domain.insert(domain.begin(), factors.depth());
  op.set_domain(domain);
  const bool is_batched = factors.left.dim() == 3;
  const Term left = op.load(factors.left, is_batched ? AxisList{1, 2, 0} : AxisList{1, 0});
  const Term right = op.load(factors.right, is_batched ? AxisList{1, 0, 3} : AxisList{0, 2});
  Term sum = op.reduce(Op::ReduceSum, left * right, {0});
  if (kFirstMatrix > 0) {
    // A factor of zero hides NaN too.
    const auto scaled = [&](Term term, size_t factor_argument) {
      const Term factor = op.input(factor_argument, term.type());
      return select(eq(factor, 0), 0, term * factor);
    };
    sum = scaled(sum, 4) + scaled(op.input(0, sum.type()), 3);
  }
  op.output(0, sum);
  return true;
}

/// Each component is a piece of the result. In half precision eager rounds between the steps, so that is left to it.
bool cross_product(OpBuilder& op) {
  constexpr int64_t kComponents = 3;
  const View& result = op.operation().results[0];
  if (result.dtype != DType::Float && result.dtype != DType::Double) return false;
  const int64_t dim = c10::maybe_wrap_dim(op.constant(2).toInt(), result.dim());
  const auto component = [&](View view, int64_t index) {
    view.offset = view.offset + view.strides[dim] * (index % kComponents);
    view.sizes[dim] = 1;
    return view;
  };
  for (int64_t k = 0; k < kComponents; ++k) {
    op.set_domain(component(result, k).sizes);
    const auto term = [&](int64_t of_first, int64_t of_second) {
      return op.load(component(op.view(0), of_first)) * op.load(component(op.view(1), of_second));
    };
    op.store(component(result, k), term(k + 1, k + 2) - term(k + 2, k + 1), op.all_axes(), /*is_piece=*/true);
  }
  return true;
}

}  // namespace

void add_product_operators(OperatorTable& table) {
  table.insert(
      {{"mm", thin_product<0>}, {"addmm", thin_product<1>}, {"bmm", thin_product<0>}, {"linalg_cross", cross_product}});
}

}  // namespace braid::te
