#include "backend/explain/explain_products.h"

#include <set>

namespace braid {
namespace {

double elements_in(const Layout& layout) { return static_cast<double>(layout.numel()); }
double size_of(const Layout& layout, size_t dim) { return static_cast<double>(layout.sizes[dim]); }

const c10::IValue& argument_named(const Call& call, const char* name) {
  return call.arguments[call.op->schema().argumentIndexWithName(name).value()].constant;
}

/// The factors are the last two tensors, apart from `out`.
double multiplications_of_matrices(const Call& call) {
  const auto end = call.operands.end() - (call.is_written.back() ? 1 : 0);
  const Layout& right = end[-1];
  return elements_in(end[-2]) * (right.sizes.size() > 1 ? size_of(right, right.sizes.size() - 1) : 1);
}

double multiplications_of_convolution(const Call& call, const Layout& input, const Layout& weight,
                                      const Layout& output) {
  const Layout& once_for_each_filter = argument_named(call, "transposed").toBool() ? input : output;
  return elements_in(once_for_each_filter) * elements_in(weight) / std::max(size_of(weight, 0), 1.0);
}

/// Forward has one product over the width of the keys and one over that of the values. Backward has three and two.
double multiplications_of_attention(const Call& call, bool is_backward) {
  const c10::ArrayRef<Layout> tensors = c10::ArrayRef(call.operands).slice(is_backward ? 1 : 0);
  const size_t last = tensors[0].sizes.size() - 1;
  const double key_width = size_of(tensors[1], last), value_width = size_of(tensors[2], last);
  const double scores = elements_in(tensors[0]) / std::max(key_width, 1.0) * size_of(tensors[1], last - 1);
  return scores * (is_backward ? 3 * key_width + 2 * value_width : key_width + value_width);
}

double multiplications_of(const Call& call) {
  static const std::set<std::string_view> matrix_products{
      "aten::mm", "aten::bmm",   "aten::addmm", "aten::baddbmm",
      "aten::mv", "aten::addmv", "aten::dot",   "aten::_addmm_activation"};
  const std::string& name = call.op->schema().name();
  const std::vector<Layout>& tensors = call.operands;
  if (tensors.size() < (call.writes ? 3 : 2)) return 0;
  if (matrix_products.contains(name.ends_with('_') ? name.substr(0, name.size() - 1) : name))
    return multiplications_of_matrices(call);
  if (call.writes) return 0;
  if (name == "aten::convolution" || name == "aten::_convolution")
    return multiplications_of_convolution(call, tensors[0], tensors[1], call.results[0]);
  if (name == "aten::convolution_backward") {
    const c10::List<bool> is_wanted = argument_named(call, "output_mask").toBoolList();
    return multiplications_of_convolution(call, tensors[1], tensors[2], tensors[0]) *
           ((is_wanted[0] ? 1 : 0) + (is_wanted[1] ? 1 : 0));
  }
  return call.op->effects.is_attention ? multiplications_of_attention(call, name.ends_with("_backward")) : 0;
}

}  // namespace

double operations_of_product(const Call& call) { return 2 * multiplications_of(call); }

}  // namespace braid
