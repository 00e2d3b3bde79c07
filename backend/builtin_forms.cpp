#include "backend/builtin_forms.h"

#include <ATen/ops/_addmm_activation.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/full_like.h>

#include <bit>
#include <map>
#include <unordered_map>

namespace braid {
namespace {

std::optional<c10::OperatorHandle> find_out_form(const Operator& op) {
  const c10::FunctionSchema& schema = op.schema();
  const bool is_product = op.name() == "mm" || op.name() == "addmm" || op.name() == "bmm" || op.name() == "baddbmm";
  if (!is_product && !op.handle.hasTag(at::Tag::pointwise)) return std::nullopt;
  for (const std::string& overload : {std::string("out"), schema.overload_name() + "_out"}) {
    const auto out = c10::Dispatcher::singleton().findSchema({schema.name(), overload});
    if (out && out->hasKernelForDispatchKey(c10::DispatchKey::CPU) && is_out_form_of(out->schema(), schema)) return out;
  }
  return std::nullopt;
}

/// cuBLASLt does not promise it, and picks other kernels for other dtypes, sizes and layouts. So each kind of product
/// is tried once, in a section's first run, which is never captured.
bool epilogue_keeps_nan(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right) {
  static auto& known = *new std::map<std::vector<int64_t>, bool>;
  std::vector<int64_t> kind{static_cast<int64_t>(left.scalar_type()), bias.dim()};
  for (const at::Tensor* matrix : {&left, &right}) {
    kind.push_back(matrix->stride(1) == 1 ? 1 : 0);
    for (const int64_t size : matrix->sizes())
      kind.insert(kind.end(),
                  {static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(size))), size % 8 == 0 ? 1 : 0});
  }
  const auto [entry, is_new] = known.try_emplace(std::move(kind), false);
  if (is_new) {
    const at::Tensor nans = at::full_like(bias, std::numeric_limits<double>::quiet_NaN());
    entry->second = at::_addmm_activation(nans, left, right).isnan().all().item<bool>();
  }
  return entry->second;
}

}  // namespace

const c10::OperatorHandle* out_form(const Operator& op) {
  if (!op.is_declared()) return nullptr;
  static auto& known = *new std::unordered_map<const Operator*, std::optional<c10::OperatorHandle>>;
  auto found = known.find(&op);
  if (found == known.end()) found = known.emplace(&op, find_out_form(op)).first;
  return found->second ? &*found->second : nullptr;
}

void addmm_with_relu(c10::ArrayRef<c10::IValue> arguments, at::Tensor out) {
  const at::Tensor& bias = arguments[0].toTensor();
  const at::Tensor& left = arguments[1].toTensor();
  const at::Tensor& right = arguments[2].toTensor();
  const c10::Scalar beta = arguments[3].toScalar();
  const c10::Scalar alpha = arguments[4].toScalar();
  if (epilogue_keeps_nan(bias, left, right)) {
    at::_addmm_activation_out(out, bias, left, right, beta, alpha);
  } else {
    at::addmm_out(out, bias, left, right, beta, alpha).relu_();
  }
}

}  // namespace braid
