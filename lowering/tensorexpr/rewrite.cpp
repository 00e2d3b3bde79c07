#include "lowering/tensorexpr/rewrite.h"

#include <algorithm>
#include <climits>

#include "lowering/tensorexpr/term.h"

namespace braid::te {
namespace {

/// Whether every access steps along `outer` by exactly its extent along `inner`, so that the two axes can merge. Hints
/// are compared first, so that a mismatch adds no guards.
bool continues(const Kernel& kernel, size_t inner, size_t outer) {
  const Sym size = kernel.axes[inner].size;
  const auto all = [&](auto&& holds) { return std::all_of(kernel.accesses.begin(), kernel.accesses.end(), holds); };
  return kernel.axes[inner].reduced == kernel.axes[outer].reduced &&
         all([&](const Access& a) { return a.strides[outer].hint() == a.strides[inner].hint() * size.hint(); }) &&
         all([&](const Access& a) { return same(a.strides[outer], a.strides[inner] * size); });
}

bool merge_two_axes(Kernel& kernel) {
  for (size_t inner = 0; inner < kernel.axes.size(); ++inner) {
    for (size_t outer = 0; outer < kernel.axes.size(); ++outer) {
      if (inner == outer || !continues(kernel, inner, outer)) continue;
      kernel.axes[inner].size = kernel.axes[inner].size * kernel.axes[outer].size;
      erase_axis(kernel, outer);
      return true;
    }
  }
  return false;
}

/// For each expression that can be an element of this dtype, unchanged but for its sign, adds one that gives its bits.
/// Others get -1.
std::vector<int> add_moved_bits(Kernel& kernel, DType dtype) {
  const int sign_bit = static_cast<int>(1U << (CHAR_BIT * c10::elementSize(dtype) - 1));
  std::vector<int> moved(kernel.exprs.size(), -1);
  const auto payload = static_cast<int64_t>(dtype);
  const auto bits_of = [&](int id) {
    return moved[id] >= 0 ? moved[id] : kernel.add({Op::Bits, DType::Int, {id, -1, -1}, payload});
  };
  for (size_t id = 0; id < moved.size(); ++id) {
    const Expr expr = kernel.exprs[id];
    const auto [first, second, third] = expr.args;
    if (expr.reads_memory() && kernel.accesses[expr.payload].dtype == dtype) {
      moved[id] = kernel.add({expr.op, DType::Int, expr.args, expr.payload});
    } else if (expr.op == Op::Narrow && expr.payload == payload) {
      moved[id] = moved[first];
    } else if ((expr.op == Op::Neg || expr.op == Op::Abs) && moved[first] >= 0) {
      const Term bits{&kernel, moved[first]};
      moved[id] = (expr.op == Op::Neg ? bits ^ sign_bit : bits & ~sign_bit).id;
    } else if (expr.op == Op::CopySign && moved[first] >= 0 && moved[second] >= 0) {
      moved[id] = ((Term{&kernel, moved[first]} & ~sign_bit) | (Term{&kernel, moved[second]} & sign_bit)).id;
    } else if (expr.op == Op::Select && (moved[second] >= 0 || moved[third] >= 0)) {
      moved[id] = kernel.add({Op::Select, DType::Int, {first, bits_of(second), bits_of(third)}});
    }
  }
  return moved;
}

Kernel without_unused(const Kernel& kernel) {
  Kernel needed = with_same_axes(kernel);
  Import{}.stores(needed, kernel);
  return needed;
}

}  // namespace

Kernel with_same_axes(const Kernel& kernel) {
  Kernel result;
  result.axes = kernel.axes;
  result.positions = kernel.positions;
  result.twin = kernel.twin;
  return result;
}

std::vector<int> Import::expressions(Kernel& to, const Kernel& from, c10::ArrayRef<int> roots) const {
  const std::vector<bool> needed = from.reachable(roots);
  std::vector<int> renumbered(from.exprs.size(), -1);
  for (size_t id = 0; id < from.exprs.size(); ++id) {
    if (!needed[id]) continue;
    Expr expr = from.exprs[id];
    if (expr.op == Op::Size) {
      renumbered[id] = to.add_size(from.sizes[expr.payload]);
      continue;
    }
    for (size_t i = 0; i < expr.operands().size(); ++i) expr.args[i] = renumbered[expr.args[i]];
    if (expr.has_access()) {
      const Access& access = from.accesses[expr.payload];
      expr.payload = to.add_access(remap ? remap(access) : access);
    }
    const std::optional<int> replacement = replace ? replace(expr) : std::nullopt;
    renumbered[id] = replacement ? *replacement : to.add(expr);
  }
  return renumbered;
}

void Import::stores(Kernel& to, const Kernel& from) const {
  std::vector<int> roots;
  roots.reserve(from.stores.size());
  for (const Store& store : from.stores) roots.push_back(store.value);
  const std::vector<int> renumbered = expressions(to, from, roots);
  for (const Store& store : from.stores) {
    const Access& access = from.accesses[store.access];
    const int place = to.add_access(remap ? remap(access) : access);
    std::erase_if(to.stores, [&](const Store& earlier) { return earlier.access == place; });
    to.stores.push_back({place, renumbered[store.value], store.is_piece});
  }
}

void split_axis(Kernel& kernel, size_t axis, Sym inner) {
  kernel.axes.push_back({kernel.axes[axis].size / inner, kernel.axes[axis].reduced});
  kernel.axes[axis].size = inner;
  for (Access& access : kernel.accesses) access.strides.push_back(access.strides[axis] * inner);
}

void erase_axis(Kernel& kernel, size_t axis) {
  const auto place = static_cast<std::ptrdiff_t>(axis);
  kernel.axes.erase(kernel.axes.begin() + place);
  for (Access& access : kernel.accesses) access.strides.erase(access.strides.begin() + place);
}

void reorder_axes(Kernel& kernel, c10::ArrayRef<size_t> order) {
  const auto permute = [&](auto& items) {
    const auto before = items;
    for (size_t k = 0; k < before.size(); ++k) items[k] = before[order[k]];
  };
  permute(kernel.axes);
  for (Access& access : kernel.accesses) permute(access.strides);
}

Kernel slice_axis(Kernel kernel, size_t axis, Sym start, Sym size) {
  kernel.axes[axis].size = size;
  for (Access& access : kernel.accesses) access.offset = access.offset + start * access.strides[axis];
  return normalize(kernel);
}

Access pin_axis(Access access, size_t axis, int64_t index) {
  access.offset = access.offset + access.strides[axis] * index;
  access.strides[axis] = 0;
  return access;
}

// Take what is left of a softmax once only the store of its exponentials is needed:
//
//     for b < 1, for r < 6, reduce c < 8:  y[8r + c] = exp(x[8r + c]), and a sum that nothing stores
//
// 1. The sum goes.  2. With it goes the reason for c to be reduced.  3. b goes.  4. Both accesses step along r by just
// what c covers, so the two become one:
//
//     for i < 48:  y[i] = exp(x[i])
Kernel normalize(const Kernel& kernel) {
  // 1. Keep only what the stores need.
  Kernel result = without_unused(kernel);

  // 2. Reduced axes become plain ones if nothing is folded along them, and no store stands outside them.
  const bool accumulates = std::ranges::any_of(result.exprs, &Expr::accumulates);
  const bool stores_everywhere = std::all_of(result.stores.begin(), result.stores.end(), [&](const Store& store) {
    return result.moves_along_reduced(result.accesses[store.access]);
  });
  if (!accumulates && stores_everywhere) {
    for (Axis& axis : result.axes) axis.reduced = false;
  }

  // 3. Drop the axes that change nothing. A reduction counts its iterations even where no access moves.
  for (size_t axis = result.axes.size(); axis-- > 0;) {
    const auto moves = [&](const Access& access) { return access.moves_along(axis); };
    const bool is_idle = !accumulates && std::none_of(result.accesses.begin(), result.accesses.end(), moves);
    const bool runs_once = result.axes[axis].size.is(1) && !result.axes[axis].reduced;
    if (is_idle || runs_once) erase_axis(result, axis);
  }

  // 4. Merge the axes that all accesses walk as one.
  while (merge_two_axes(result)) {
  }
  return result;
}

Kernel unroll_axis(const Kernel& kernel, size_t axis) {
  Kernel result = with_same_axes(kernel);
  result.axes[axis].size = 1;
  for (int64_t index = 0; index < kernel.axes[axis].size.hint(); ++index) {
    Import{.remap = [&](const Access& access) { return pin_axis(access, axis, index); }}.stores(result, kernel);
  }
  return normalize(result);
}

Kernel expand_intrinsics(const Kernel& kernel, c10::ArrayRef<Op> missing) {
  Kernel result = with_same_axes(kernel);
  const auto expand = [&](const Expr& expr) -> std::optional<int> {
    if (std::find(missing.begin(), missing.end(), expr.op) == missing.end()) return std::nullopt;
    const Term x{&result, expr.args[0]};
    if (expr.op == Op::Sigmoid) return (1 / (1 + exp(-x))).id;
    TORCH_INTERNAL_ASSERT(expr.op == Op::Rsqrt, "no expansion for ", traits(expr.op).name);
    return (1 / sqrt(x)).id;
  };
  Import{.replace = expand}.stores(result, kernel);
  return result;
}

Kernel sum_exponentials_online(const Kernel& kernel) {
  Kernel online = with_same_axes(kernel);
  const auto operand_if = [&](int id, Op op, size_t operand) {
    return id >= 0 && online.exprs[id].op == op ? online.exprs[id].args[operand] : -1;
  };
  const auto take_online = [&](const Expr& sum) -> std::optional<int> {
    if (sum.op != Op::ReduceSum || sum.type != DType::Float) return std::nullopt;
    const int difference = operand_if(sum.args[0], Op::Exp, 0);
    const Term x{&online, operand_if(difference, Op::Sub, 0)}, peak{&online, operand_if(difference, Op::Sub, 1)};
    if (x.id < 0 || operand_if(peak.id, Op::ReduceMax, 0) != x.id) return std::nullopt;
    // An infinite maximum makes the sum NaN.
    return (apply(Op::ReduceExpSum, x) + (peak + -peak)).id;
  };
  Import{.replace = take_online}.stores(online, kernel);
  return without_unused(online);
}

Kernel move_as_bits(Kernel kernel, c10::ArrayRef<DType> dtypes) {
  for (const DType dtype : dtypes) {
    const auto has_dtype = [&](const Store& store) { return kernel.accesses[store.access].dtype == dtype; };
    if (std::ranges::none_of(kernel.stores, has_dtype)) continue;
    const std::vector<int> moved = add_moved_bits(kernel, dtype);
    for (Store& store : kernel.stores) {
      if (has_dtype(store) && moved[store.value] >= 0) store.value = moved[store.value];
    }
    kernel = without_unused(kernel);
  }
  return kernel;
}

}  // namespace braid::te
