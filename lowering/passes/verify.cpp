#include "lowering/passes/verify.h"

#include <c10/util/StringUtil.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <tuple>

#include "lowering/tensorexpr/schedule.h"

namespace braid {
namespace {

using te::Access;
using te::DType;
using te::Kernel;
using te::Op;

/// Each check may rely on those before it, so that a broken number is reported before anything follows it.
class Verifier {
 public:
  Verifier(const Procedure& procedure, std::string_view after_pass, KernelForm form)
      : procedure_(procedure), after_pass_(after_pass), form_(form) {}

  void check() {
    for (size_t index = 0; index < procedure_.steps.size(); ++index) {
      place_ = c10::str("step ", index);
      const Step& step = procedure_.steps[index];
      if (const auto* kernel = std::get_if<Kernel>(&step)) {
        check_kernel(*kernel);
      } else {
        check_call(std::get<CallStep>(step));
      }
    }
    place_ = "the end";
    check_final_buffers();
  }

 private:
  template <class... Subject>
  void require(bool holds, const char* rule, const Subject&... subject) const {
    TORCH_INTERNAL_ASSERT(holds, "after the pass '", after_pass_, "', ", place_, " breaks the rule that ", rule, " (",
                          subject..., "). BRAID_DUMP=passes prints the steps.");
  }

  template <class Items>
  static bool is_index(int64_t index, const Items& items) {
    return index >= 0 && index < std::ssize(items);
  }

  void check_buffer(int buffer) const { require(is_index(buffer, procedure_.buffers), "buffers exist", 'b', buffer); }

  /// A storage's liveness moves with it, so no buffer that it has left behind is live.
  void check_final_buffers() const {
    std::set<int> finals;
    for (const int buffer : procedure_.final_buffers) {
      check_buffer(buffer);
      require(finals.insert(buffer).second, "each storage has a final buffer of its own", 'b', buffer);
    }
    for (int buffer = 0; buffer < std::ssize(procedure_.buffers); ++buffer)
      require(!procedure_.buffers[buffer].is_live || finals.contains(buffer), "live buffers are final", 'b', buffer);
  }

  void check_call(const CallStep& call) const {
    for (const Operand& operand : call.operands) check_view(operand.view);
    for (const View& result : call.results) {
      if (result.buffer >= 0) check_view(result);
    }
    require(call.routine != nullptr, "calls have a routine", '#', call.position);
  }

  void check_view(const View& view) const {
    check_buffer(view.buffer);
    require(view.sizes.size() == view.strides.size(), "a view has a stride for each size", view);
    Kernel loops;
    for (const Sym& size : view.sizes) loops.axes.push_back({size});
    require(lies_inside_buffer(loops, {view.buffer, view.dtype, view.offset, view.strides}),
            "views lie inside their buffers", view);
  }

  void check_kernel(const Kernel& kernel) const {
    require(std::ranges::is_sorted(kernel.positions), "positions are sorted", c10::ArrayRef(kernel.positions));
    for (const Access& access : kernel.accesses) {
      require(access.strides.size() == kernel.axes.size(), "strides have the kernel's rank", 'b', access.buffer);
      if (access.buffer == -1) continue;
      check_buffer(access.buffer);
      require(lies_inside_buffer(kernel, access), "accesses lie inside their buffers", 'b', access.buffer);
    }
    check_expressions(kernel);
    const auto reduced_axes = std::ranges::count(kernel.axes, true, &te::Axis::reduced);
    require(!kernel.scans() || reduced_axes == 1, "a scan has one reduced axis", reduced_axes, " are reduced");
    check_stores(kernel);
    if (form_ == KernelForm::Stage) {
      require(kernel.stores.size() == 1, "a stage has one store", kernel.stores.size(), " stores");
    } else {
      check_separation(kernel);
    }
  }

  /// For a gather this covers index 0. The kernel checks the indices that it meets.
  bool lies_inside_buffer(const Kernel& kernel, const Access& access) const {
    int64_t first = access.offset.hint();
    int64_t last = first;
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      const int64_t size = kernel.axes[axis].size.hint();
      if (size == 0) return true;
      const int64_t reach = (size - 1) * access.strides[axis].hint();
      first += std::min<int64_t>(reach, 0);
      last += std::max<int64_t>(reach, 0);
    }
    const auto width = static_cast<int64_t>(c10::elementSize(access.dtype));
    return first >= 0 && (last + 1) * width <= procedure_.buffers[access.buffer].bytes.hint();
  }

  void check_expressions(const Kernel& kernel) const {
    std::set<std::tuple<Op, DType, std::array<int, 3>, int64_t>> seen;
    for (int id = 0; id < std::ssize(kernel.exprs); ++id) {
      const te::Expr& expr = kernel.exprs[id];
      for (const int operand : expr.operands())
        require(operand >= 0 && operand < id, "operands precede their users", 'v', id);
      require(seen.emplace(expr.op, expr.type, expr.args, expr.payload).second, "expressions are never repeated", 'v',
              id);
      if (expr.op == Op::Size) require(is_index(expr.payload, kernel.sizes), "sizes exist", 'v', id);
      if (expr.has_access()) {
        require(is_index(expr.payload, kernel.accesses), "accesses exist", 'v', id);
        const Access& access = kernel.accesses[expr.payload];
        require((access.buffer >= 0) == expr.reads_memory(), "loads have a buffer and indices have none", 'v', id);
        require(access.is_gathered() == (expr.op == Op::Gather), "gathers alone have a gather step", 'v', id);
      }
      require(types_agree(kernel, expr), "types agree", 'v', id);
    }
  }

  static bool types_agree(const Kernel& kernel, const te::Expr& expr) {
    if (!te::is_supported(expr.type) || te::compute_type(expr.type) != expr.type) return false;
    const auto type_of = [&](size_t operand) { return kernel.exprs[expr.args[operand]].type; };
    const auto all_operands_are = [&](DType type) {
      return std::ranges::all_of(expr.operands(), [&](int id) { return kernel.exprs[id].type == type; });
    };
    if (te::is_comparison(expr.op)) return expr.type == DType::Bool && type_of(0) == type_of(1);
    switch (expr.op) {
      case Op::Cast:
        return true;
      case Op::Scalar:
        return expr.type == DType::Long || expr.type == DType::Double;
      case Op::Index:
        return expr.type == DType::Long || expr.type == DType::Int;
      case Op::Size:
      case Op::Bound:
        return expr.type == DType::Long && all_operands_are(DType::Long);
      case Op::Load:
      case Op::Gather:
        return expr.type == te::compute_type(kernel.accesses[expr.payload].dtype) && all_operands_are(DType::Long);
      case Op::Narrow:
        return expr.type == te::compute_type(static_cast<DType>(expr.payload)) && all_operands_are(expr.type);
      case Op::Select:
        return type_of(0) == DType::Bool && type_of(1) == expr.type && type_of(2) == expr.type;
      case Op::FromBits:
        return expr.type == DType::Float && all_operands_are(DType::Int);
      case Op::Bits:
        return false;  // only a codegen makes these, after the passes
      default:
        return all_operands_are(expr.type);
    }
  }

  void check_stores(const Kernel& kernel) const {
    for (const te::Store& store : kernel.stores) {
      require(is_index(store.value, kernel.exprs), "stored values exist", 'v', store.value);
      require(is_index(store.access, kernel.accesses), "accesses exist", "the store of v", store.value);
    }
    const te::Passes sweeps(kernel);
    for (const te::Store& store : kernel.stores) {
      const Access& access = kernel.accesses[store.access];
      check_buffer(access.buffer);
      const auto require_of_store = [&](bool holds, const char* rule) {
        require(holds, rule, "the store of v", store.value, " to b", access.buffer);
      };
      require_of_store(kernel.exprs[store.value].type == te::compute_type(access.dtype), "types agree");
      const bool is_in_sweep = kernel.moves_along_reduced(access);
      require_of_store(is_in_sweep || !sweeps.varies[store.value], "what is stored outside the sweeps is reduced");
      for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
        require_of_store(access.strides[axis].hint() >= 0, "only loads have negative strides");
        if (access.moves_along(axis) || kernel.axes[axis].size.is(1)) continue;
        if (kernel.axes[axis].is_band) {
          require_of_store(is_in_sweep, "a band's sums are of columns");
          continue;
        }
        require_of_store(kernel.axes[axis].reduced, "stores move along every axis that is not reduced");
        require_of_store(!is_in_sweep, "stores move along all the reduced axes or none");
      }
    }
  }

  void check_separation(const Kernel& kernel) const {
    for (size_t id = 0; id < kernel.exprs.size(); ++id) {
      if (!kernel.exprs[id].reads_memory()) continue;
      const Access& load = kernel.accesses[kernel.exprs[id].payload];
      bool is_written = false;
      bool is_in_place = false;
      for (const te::Store& store : kernel.stores) {
        const Access& destination = kernel.accesses[store.access];
        if (destination.buffer != load.buffer || take_turns(load, destination)) continue;
        is_written = true;
        if (touch_the_same_elements(load, destination)) is_in_place = true;
      }
      require(!is_written || is_in_place, "no kernel reads what it writes elsewhere", 'v', id, " reads b", load.buffer);
    }
  }

  /// Whether the two accesses interleave without sharing an element: their offsets differ modulo the gcd of all their
  /// strides.
  static bool take_turns(const Access& load, const Access& store) {
    int64_t period = 0;
    for (const Access* access : {&load, &store}) {
      for (const Sym& stride : access->strides) period = std::gcd(period, stride.hint());
    }
    return !load.is_gathered() && load.dtype == store.dtype && period > 0 &&
           (load.offset.hint() - store.offset.hint()) % period != 0;
  }

  static bool touch_the_same_elements(const Access& load, const Access& store) {
    return !load.is_gathered() && load.dtype == store.dtype && load.offset.hint() == store.offset.hint() &&
           std::ranges::equal(load.strides, store.strides, {}, &Sym::hint, &Sym::hint);
  }

  const Procedure& procedure_;
  std::string_view after_pass_;
  KernelForm form_;
  std::string place_;
};

}  // namespace

void verify(const Procedure& procedure, std::string_view after_pass, KernelForm form) {
  Verifier(procedure, after_pass, form).check();
}

}  // namespace braid
