#include "backend/cpu/whole_ops/whole_ops.h"

#include <ATen/record_function.h>
#include <c10/util/flat_hash_map.h>
#include <c10/util/strides.h>

#include "backend/cpu/products/processor.h"
#include "backend/storage/lazy_buffer.h"
#include "backend/target/backing.h"
#include "lowering/options.h"
#include "lowering/stats.h"

namespace braid {
namespace {

struct WholeOpRow {
  const char *name, *overload;
  WholeOp* kernel;
  const char* profile_name;
};

constexpr std::array kWholeOps{
    WholeOpRow{"aten::uniform_", "", whole::uniform, "braid::uniform"},
    WholeOpRow{"aten::normal_", "", whole::normal, "braid::normal"},
    WholeOpRow{"aten::exponential_", "", whole::exponential, "braid::exponential"},
    WholeOpRow{"aten::multinomial", "", whole::multinomial, "braid::multinomial"},
    WholeOpRow{"aten::sort", "stable", whole::sort, "braid::sort"},
    WholeOpRow{"aten::searchsorted", "Tensor", whole::searchsorted, "braid::searchsorted"},
    WholeOpRow{"aten::bucketize", "Tensor", whole::bucketize, "braid::bucketize"},
    WholeOpRow{"aten::_linalg_solve_ex", "", whole::solve, "braid::solve"},
    WholeOpRow{"aten::linalg_inv_ex", "", whole::inverse, "braid::inverse"},
    WholeOpRow{"aten::_linalg_det", "", whole::determinant, "braid::determinant"},
    WholeOpRow{"aten::linalg_cholesky_ex", "", whole::cholesky, "braid::cholesky"},
    WholeOpRow{"aten::_linalg_slogdet", "", whole::log_determinant, "braid::log_determinant"},
    WholeOpRow{"aten::linalg_solve_triangular", "", whole::solve_triangular, "braid::solve_triangular"},
    WholeOpRow{"aten::_cholesky_solve_helper", "", whole::cholesky_solve, "braid::cholesky_solve"},
    WholeOpRow{"aten::bincount", "", whole::bincount, "braid::bincount"},
    WholeOpRow{"aten::histc", "", whole::histc, "braid::histc"},
    WholeOpRow{"aten::_unique2", "", whole::unique, "braid::unique"},
    WholeOpRow{"aten::_fft_c2c", "", whole::complex_transform, "braid::fft"},
    WholeOpRow{"aten::_fft_r2c", "", whole::transform_from_real, "braid::fft"},
    WholeOpRow{"aten::_fft_c2r", "", whole::transform_to_real, "braid::fft"},
};

using WholeOpTable = ska::flat_hash_map<c10::OperatorHandle, const WholeOpRow*>;

WholeOpTable usable_whole_ops() {
  WholeOpTable table;
  if (processor().kernels == nullptr || options().compile == CompileMode::Off) return table;
  for (const WholeOpRow& row : kWholeOps)
    table.emplace(c10::Dispatcher::singleton().findSchemaOrThrow(row.name, row.overload), &row);
  return table;
}

}  // namespace

bool run_own_whole_op(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  static const WholeOpTable& table = *new WholeOpTable(usable_whole_ops());
  const auto row = table.find(op);
  if (row == table.end()) return false;
  const size_t count = op.schema().arguments().size();
  RECORD_FUNCTION(row->second->profile_name, c10::ArrayRef<const c10::IValue>(&stack[stack.size() - count], count));
  const std::optional<torch::jit::Stack> results = row->second->kernel(torch::jit::last(stack, count));
  if (!results) return false;
  torch::jit::drop(stack, count);
  stack.insert(stack.end(), results->begin(), results->end());
  ++stats().cpu_kernel_calls;
  return true;
}

bool is_plain_array(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == c10::kStrided && !tensor.is_nested() && !tensor.is_neg() &&
         tensor.numel() > 0 && tensor.dim() > 0;
}

bool is_contiguous_array(const at::Tensor& tensor) { return is_plain_array(tensor) && tensor.is_contiguous(); }

bool has_floats_or_doubles(const at::Tensor& tensor) {
  return tensor.scalar_type() == c10::kFloat || tensor.scalar_type() == c10::kDouble;
}

at::Tensor new_array(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType dtype) {
  const Layout layout{dtype, c10::DimVector(sizes), c10::DimVector(strides)};
  return tensor_on(target().allocate(layout.storage_bytes()), layout, 0);
}

at::Tensor new_contiguous_array(c10::IntArrayRef sizes, c10::ScalarType dtype) {
  return new_array(sizes, c10::contiguous_strides(sizes), dtype);
}

LinesAlong::LinesAlong(const at::Tensor& tensor, int64_t dim)
    : length(tensor.size(dim)),
      outer(c10::multiply_integers(tensor.sizes().slice(0, c10::maybe_wrap_dim(dim, tensor.dim())))),
      inner(tensor.numel() / (outer * length)) {}

}  // namespace braid
