// Batches of small matrices, for each of which ATen would call LAPACK. Those that are nearly singular, or not finite,
// still go there, so its errors and its special values are kept.

#include <ATen/ExpandUtils.h>
#include <ATen/ceil_div.h>
#include <ATen/ops/_linalg_det.h>
#include <ATen/ops/_linalg_det_meta_dispatch.h>
#include <ATen/ops/_linalg_slogdet.h>
#include <ATen/ops/_linalg_solve_ex.h>
#include <ATen/ops/_linalg_solve_ex_meta_dispatch.h>
#include <ATen/ops/cholesky_solve.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_cholesky_ex.h>
#include <ATen/ops/linalg_cholesky_ex_meta_dispatch.h>
#include <ATen/ops/linalg_inv_ex.h>
#include <ATen/ops/linalg_inv_ex_meta_dispatch.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/tensor.h>

#include <cstring>

#include "backend/cpu/products/processor.h"
#include "backend/cpu/whole_ops/whole_ops.h"
#include "lowering/codegen/cpu/threads.h"

namespace braid {
namespace {

using Tensors = std::vector<at::Tensor>;

/// With fewer, most lanes would be idle.
constexpr int64_t kFewestMatrices = 16;
constexpr int64_t kMatrixElementsOfAThread = 1 << 12;

int64_t matrices_in(const at::Tensor& batch) { return batch.numel() / (batch.size(-1) * batch.size(-2)); }

bool is_batch_of_small_matrices(const at::Tensor& batch) {
  return has_floats_or_doubles(batch) && is_plain_array(batch) && batch.dim() > 2 && batch.size(-1) == batch.size(-2) &&
         batch.size(-1) <= kLargestSmallMatrix && matrices_in(batch) >= kFewestMatrices;
}

/// The tensors of one call, with one dimension for the batch. Those that it lacks are undefined.
struct SmallCall {
  at::Tensor matrices, sides = {}, factors = {}, solutions = {}, determinants = {}, pivots = {};
  bool is_cholesky = false;
  /// Set if the matrices are lower triangular factors already.
  std::optional<Substitution> substitution = {};
};

/// A tensor of one or two dimensions has matrices of one element, or of one column.
template <class Number>
Batch<Number> batch_in(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  const auto stride = [&](int64_t dim) { return dim < tensor.dim() ? tensor.stride(dim) : 0; };
  return {static_cast<Number*>(tensor.data_ptr()), stride(0), stride(1), stride(2)};
}

template <class Number>
void factor_all(const SmallCall& call, const SmallMatrixLoops<Number>& loops, const at::Tensor& is_doubtful) {
  const int64_t count = call.matrices.size(0), size = call.matrices.size(1);
  const SmallMatrices<Number> work{size,
                                   batch_in<const Number>(call.matrices),
                                   batch_in<const Number>(call.sides),
                                   call.solutions.defined() ? call.solutions.numel() / (count * size) : 0,
                                   batch_in<Number>(call.factors),
                                   batch_in<Number>(call.solutions),
                                   batch_in<Number>(call.determinants),
                                   batch_in<int32_t>(call.pivots),
                                   is_doubtful.data_ptr<bool>()};
  share_out(count, threads_for(call.matrices.numel(), kMatrixElementsOfAThread), [&](int64_t first, int64_t end) {
    if (call.substitution) return loops.substitute(work, *call.substitution, first, end);
    (call.is_cholesky ? loops.cholesky : loops.solve)(work, first, end);
  });
}

template <class... Each>
Tensors list_of(const std::tuple<Each...>& tensors) {
  return std::apply([](const auto&... each) { return Tensors{each...}; }, tensors);
}

/// The results of a call, laid out as eager's are, and a view of each with one dimension for the batch.
class SmallResults {
 public:
  /// Takes those of the op's meta function. An `info`, which has only the batch's dimensions, starts as zeros.
  SmallResults(const Tensors& predicted, int64_t batch_dims) {
    for (const at::Tensor& result : predicted) {
      const at::Tensor& own = whole_.emplace_back(new_array(result.sizes(), result.strides(), result.scalar_type()));
      if (own.dim() == batch_dims && own.scalar_type() == c10::kInt) own.zero_();
      flat.push_back(own.flatten(0, batch_dims - 1));
    }
  }

  /// `redo(positions)` calls ATen on those matrices of the batch.
  template <class Redo>
  torch::jit::Stack compute(const SmallCall& call, const Redo& redo) const {
    const at::Tensor is_doubtful = at::empty({call.matrices.size(0)}, c10::kBool);
    call.matrices.scalar_type() == c10::kFloat ? factor_all(call, kernels().small_floats, is_doubtful)
                                               : factor_all(call, kernels().small_doubles, is_doubtful);
    if (std::memchr(is_doubtful.const_data_ptr(), 1, is_doubtful.numel()) != nullptr) {
      const at::Tensor positions = is_doubtful.nonzero().squeeze(1);
      const Tensors atens = list_of(redo(positions));
      for (size_t k = 0; k < flat.size(); ++k) flat[k].index_copy_(0, positions, atens[k]);
    }
    for (size_t k = 0; k < flat.size(); ++k) {
      if (!flat[k].is_alias_of(whole_[k])) whole_[k].copy_(flat[k].view_as(whole_[k]));
    }
    return {whole_.begin(), whole_.end()};
  }

  Tensors flat;

 private:
  Tensors whole_;
};

/// Whether the op, given a contiguous matrix, returns the factors of its transpose. Its backward counts on that.
template <size_t kFactors, class Op>
bool aten_factors_transpose(const Op& op) {
  const at::Tensor upper_triangle = at::tensor({1.0, 1.0, 0.0, 1.0}).view({2, 2});
  return !std::get<kFactors>(op(upper_triangle)).equal(upper_triangle);
}

/// The results of `_linalg_det`.
enum DeterminantResult : uint8_t { kDeterminants, kLuFactors, kLuPivots };

torch::jit::Stack determinants_of(const at::Tensor& matrices, bool transposes_if_contiguous) {
  const bool transposes = transposes_if_contiguous && matrices.is_contiguous();
  const SmallResults results(list_of(at::meta::_linalg_det(matrices)), matrices.dim() - 2);
  const SmallCall call{.matrices = (transposes ? matrices.mT() : matrices).flatten(0, -3),
                       .factors = results.flat[kLuFactors],
                       .determinants = results.flat[kDeterminants],
                       .pivots = results.flat[kLuPivots]};
  // ATen factors a column-major matrix without transposing it.
  return results.compute(
      call, [&](const at::Tensor& some) { return at::_linalg_det(call.matrices.mT().index_select(0, some).mT()); });
}

/// Triangular matrices and their right-hand sides, broadcast against each other.
struct TriangularSystems {
  /// The solutions lie column by column.
  SmallResults make_results() const {
    return {{at::empty(sides.mT().sizes(), sides.options().device(c10::kMeta)).mT()}, sides.dim() - 2};
  }

  at::Tensor triangles, sides;
};

/// The sides must match the triangles along `shared_dim`. Nothing if ATen should solve or refuse them.
std::optional<TriangularSystems> triangular_systems(const at::Tensor& triangles, const at::Tensor& sides,
                                                    int64_t shared_dim) {
  if (!is_plain_array(triangles) || !is_plain_array(sides) || triangles.dim() < 2 || sides.dim() < 2 ||
      sides.scalar_type() != triangles.scalar_type() || sides.size(shared_dim) != triangles.size(-1))
    return std::nullopt;
  const auto batch_of = [](const at::Tensor& matrices) { return matrices.sizes().slice(0, matrices.dim() - 2); };
  if (!at::are_expandable(batch_of(triangles), batch_of(sides))) return std::nullopt;
  const auto expanded = [batch =
                             at::infer_size_dimvector(batch_of(triangles), batch_of(sides))](const at::Tensor& own) {
    c10::DimVector sizes = batch;
    sizes.append({own.size(-2), own.size(-1)});
    return own.expand(sizes);
  };
  TriangularSystems systems{expanded(triangles), expanded(sides)};
  if (!is_batch_of_small_matrices(systems.triangles)) return std::nullopt;
  return systems;
}

}  // namespace

std::optional<torch::jit::Stack> whole::solve(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kMatrices, kSides, kLeft, kCheckErrors };
  enum Result : uint8_t { kSolutions, kFactors, kPivots };
  const at::Tensor &matrices = arguments[kMatrices].toTensor(), &sides = arguments[kSides].toTensor();
  if (!is_batch_of_small_matrices(matrices) || !is_plain_array(sides) || !arguments[kLeft].toBool() ||
      arguments[kCheckErrors].toBool())
    return std::nullopt;
  // A vector or a matrix for each matrix, with nothing broadcast.
  const int64_t batch_dims = matrices.dim() - 2;
  if (sides.dim() <= batch_dims || sides.dim() > matrices.dim() ||
      sides.sizes().slice(0, batch_dims + 1) != matrices.sizes().slice(0, batch_dims + 1))
    return std::nullopt;
  const SmallResults results(list_of(at::meta::_linalg_solve_ex(matrices, sides)), batch_dims);
  const SmallCall call{.matrices = matrices.flatten(0, batch_dims - 1),
                       .sides = sides.flatten(0, batch_dims - 1),
                       .factors = results.flat[kFactors],
                       .solutions = results.flat[kSolutions],
                       .pivots = results.flat[kPivots]};
  return results.compute(call, [&](const at::Tensor& some) {
    return at::_linalg_solve_ex(call.matrices.index_select(0, some), call.sides.index_select(0, some));
  });
}

std::optional<torch::jit::Stack> whole::inverse(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kMatrices, kCheckErrors };
  const at::Tensor& matrices = arguments[kMatrices].toTensor();
  if (!is_batch_of_small_matrices(matrices) || arguments[kCheckErrors].toBool()) return std::nullopt;
  const SmallResults results(list_of(at::meta::linalg_inv_ex(matrices)), matrices.dim() - 2);
  const SmallCall call{.matrices = matrices.flatten(0, -3), .solutions = results.flat[0]};
  return results.compute(
      call, [&](const at::Tensor& some) { return at::linalg_inv_ex(call.matrices.index_select(0, some)); });
}

std::optional<torch::jit::Stack> whole::determinant(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& matrices = arguments[0].toTensor();
  if (!is_batch_of_small_matrices(matrices)) return std::nullopt;
  static const bool transposes = aten_factors_transpose<1>(at::_linalg_det);
  return determinants_of(matrices, transposes);
}

std::optional<torch::jit::Stack> whole::log_determinant(c10::ArrayRef<c10::IValue> arguments) {
  const at::Tensor& matrices = arguments[0].toTensor();
  if (!is_batch_of_small_matrices(matrices)) return std::nullopt;
  static const bool transposes = aten_factors_transpose<2>(at::_linalg_slogdet);
  const torch::jit::Stack results = determinants_of(matrices, transposes);
  const at::Tensor signs = results[kDeterminants].toTensor().sign(), &factors = results[kLuFactors].toTensor();
  // If a determinant is 0 or NaN, its sign is unknown here, so ATen gets the call.
  if (!signs.all().item<bool>()) return std::nullopt;
  const at::Tensor logarithms = factors.diagonal(0, -2, -1).movedim(-1, 0).contiguous().abs().log_().sum(0);
  return torch::jit::Stack{signs, logarithms, factors, results[kLuPivots]};
}

std::optional<torch::jit::Stack> whole::cholesky(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kMatrices, kUpper, kCheckErrors };
  const at::Tensor& matrices = arguments[kMatrices].toTensor();
  if (!is_batch_of_small_matrices(matrices) || arguments[kCheckErrors].toBool()) return std::nullopt;
  const bool is_upper = arguments[kUpper].toBool();
  const SmallResults results(list_of(at::meta::linalg_cholesky_ex(matrices, is_upper)), matrices.dim() - 2);
  const at::Tensor flat = matrices.flatten(0, -3);
  const SmallCall call{.matrices = is_upper ? flat.mT() : flat,
                       .factors = is_upper ? results.flat[0].mT() : results.flat[0],
                       .is_cholesky = true};
  return results.compute(
      call, [&](const at::Tensor& some) { return at::linalg_cholesky_ex(flat.index_select(0, some), is_upper); });
}

std::optional<torch::jit::Stack> whole::solve_triangular(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kTriangles, kSides, kUpper, kLeft, kUnitDiagonal };
  const bool is_upper = arguments[kUpper].toBool(), is_left = arguments[kLeft].toBool();
  const bool has_unit_diagonal = arguments[kUnitDiagonal].toBool();
  const std::optional<TriangularSystems> systems =
      triangular_systems(arguments[kTriangles].toTensor(), arguments[kSides].toTensor(), is_left ? -2 : -1);
  if (!systems) return std::nullopt;
  const SmallResults results = systems->make_results();
  const at::Tensor triangles = systems->triangles.flatten(0, -3), sides = systems->sides.flatten(0, -3);
  // X A = B is the transpose of a system with its matrix on the left.
  const SmallCall call{.matrices = is_upper ? triangles.mT() : triangles,
                       .sides = is_left ? sides : sides.mT(),
                       .solutions = is_left ? results.flat[0] : results.flat[0].mT(),
                       .substitution = Substitution{.with_lower = is_upper != is_left,
                                                    .with_transpose = is_upper == is_left,
                                                    .has_unit_diagonal = has_unit_diagonal}};
  return results.compute(call, [&](const at::Tensor& some) {
    return std::tuple(at::linalg_solve_triangular(triangles.index_select(0, some), sides.index_select(0, some),
                                                  is_upper, is_left, has_unit_diagonal));
  });
}

std::optional<torch::jit::Stack> whole::cholesky_solve(c10::ArrayRef<c10::IValue> arguments) {
  enum Argument : uint8_t { kSides, kFactors, kUpper };
  const bool is_upper = arguments[kUpper].toBool();
  const std::optional<TriangularSystems> systems =
      triangular_systems(arguments[kFactors].toTensor(), arguments[kSides].toTensor(), /*shared_dim=*/-2);
  if (!systems) return std::nullopt;
  const SmallResults results = systems->make_results();
  const at::Tensor factors = systems->triangles.flatten(0, -3);
  const SmallCall call{
      .matrices = is_upper ? factors.mT() : factors,
      .sides = systems->sides.flatten(0, -3),
      .solutions = results.flat[0],
      .substitution = Substitution{.with_lower = true, .with_transpose = true, .has_unit_diagonal = false}};
  return results.compute(call, [&](const at::Tensor& some) {
    return std::tuple(at::cholesky_solve(call.sides.index_select(0, some), factors.index_select(0, some), is_upper));
  });
}

}  // namespace braid
