#include <algorithm>

#include "lowering/passes/passes.h"
#include "lowering/passes/substitute.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {
namespace {

using te::Access;
using te::Kernel;

/// Whether the view fills its buffer row by row, with this dimension for the columns and the others in their order.
bool lies_in_rows(const View& view, int64_t column_dim) {
  if (!view.offset.is(0) || !same(view.strides[column_dim], 1)) return false;
  Sym stride = view.sizes[column_dim];
  for (int64_t d = view.dim(); d-- > 0;) {
    if (d == column_dim || view.sizes[d].is(1)) continue;
    if (!same(view.strides[d], stride)) return false;
    stride = stride * view.sizes[d];
  }
  return true;
}

/// The kernel with axes that count through the rows of the result, and then one along its columns. Nothing, unless it
/// reads each element once, and has adjacent elements in all its rows.
std::optional<Kernel> over_rows_and_columns(Kernel kernel, const View& result, int64_t column_dim) {
  if (std::ranges::count(kernel.accesses, result.buffer, &Access::buffer) != 1) return std::nullopt;
  const size_t load = find_access(kernel, result.buffer).value();
  const Sym columns = result.sizes[column_dim], elements = product(result.sizes);
  if (!trace_back({{elements / columns}, {columns}}, {result.buffer, result.dtype, 0, {columns, 1}}, kernel, load))
    return std::nullopt;

  const Access read = kernel.accesses[load];
  const AxisOrder innermost_first = stride_order(read.strides);
  Sym stride = 1;
  for (const size_t axis : innermost_first) {
    if (!same(read.strides[axis], stride)) return std::nullopt;
    stride = stride * kernel.axes[axis].size;
  }
  if (!same(stride, elements) || !same(kernel.axes[innermost_first[0]].size, columns)) return std::nullopt;
  for (const Access& access : kernel.accesses) {
    if (access.moves_along(innermost_first[0]) && !access.strides[innermost_first[0]].is(1)) return std::nullopt;
  }

  te::reorder_axes(kernel, AxisOrder(innermost_first.rbegin(), innermost_first.rend()));
  return kernel;
}

class EpilogueFinder {
 public:
  EpilogueFinder(Procedure& procedure, const CostModel& costs)
      : procedure_(procedure), costs_(costs), users_(procedure), call_before_(procedure.steps.size()) {}

  void run() {
    // The last of several calls that feed one kernel is the one whose result is the freshest.
    for (size_t index = procedure_.steps.size(); index-- > 0;) attach_to(index);
    std::vector<Step> steps;
    steps.reserve(procedure_.steps.size());
    for (size_t index = 0; index < procedure_.steps.size(); ++index) {
      const auto* call = std::get_if<CallStep>(&procedure_.steps[index]);
      if (call != nullptr && call->has_epilogue) continue;
      if (const std::optional<size_t> moved = call_before_[index]) steps.push_back(std::move(procedure_.steps[*moved]));
      steps.push_back(std::move(procedure_.steps[index]));
    }
    procedure_.steps = std::move(steps);
  }

 private:
  /// The call waits until just before the first reader of its result, since that may need the steps between them.
  void attach_to(size_t index) {
    auto* call = std::get_if<CallStep>(&procedure_.steps[index]);
    const std::optional<int64_t> column_dim = call != nullptr ? call->routine->column_dim(*call) : std::nullopt;
    if (!column_dim) return;
    View& result = call->results[0];
    const std::vector<size_t>& readers = users_.readers[result.buffer];
    if (readers.empty() || call_before_[readers[0]] || users_.writers[result.buffer].size() != 1) return;
    auto* kernel = std::get_if<Kernel>(&procedure_.steps[readers[0]]);
    if (kernel == nullptr || !can_run_in_parts(*kernel) || !can_wait(*call, index, readers[0])) return;
    if (!lies_in_rows(result, *column_dim)) return;
    std::optional<Kernel> epilogue = over_rows_and_columns(*kernel, result, *column_dim);
    if (!epilogue) return;
    if (readers.size() == 1 && !procedure_.buffers[result.buffer].is_live)
      share_an_output(result, *epilogue, readers[0]);
    *kernel = std::move(*epilogue);
    call->has_epilogue = true;
    call_before_[readers[0]] = index;
  }

  /// It must also be safe to run again, after a call that has failed half way.
  static bool can_run_in_parts(const Kernel& kernel) {
    const auto updates_in_place = [&](const te::Store& store) {
      return std::ranges::count(kernel.accesses, kernel.accesses[store.access].buffer, &Access::buffer) > 1 ||
             kernel.is_loaded(store.access);
    };
    return !kernel.reduces() && std::ranges::count(kernel.exprs, te::Op::Index, &te::Expr::op) == 0 &&
           std::ranges::none_of(kernel.stores, updates_in_place);
  }

  /// Whether that step comes soon, and the operands stay as they are up to its end.
  bool can_wait(const CallStep& call, size_t index, size_t reader) const {
    int calls_crossed = 0;
    for (size_t between = index + 1; between < reader; ++between) {
      calls_crossed += std::holds_alternative<CallStep>(procedure_.steps[between]) ? 1 : 0;
      if (calls_crossed > costs_.epilogues.most_calls_crossed) return false;
    }
    return std::ranges::none_of(call.operands, [&](const Operand& operand) {
      const std::vector<size_t>& writers = users_.writers[operand.view.buffer];
      const auto next = std::ranges::upper_bound(writers, index);
      return next != writers.end() && *next <= reader;
    });
  }

  /// A result that only its epilogue reads is put where that will write, and so never has a buffer of its own.
  void share_an_output(View& result, Kernel& epilogue, size_t index) const {
    const size_t load = find_access(epilogue, result.buffer).value();
    for (const te::Store& store : epilogue.stores) {
      Access output = epilogue.accesses[store.access];
      const int buffer = std::exchange(output.buffer, result.buffer);
      const bool is_new = !procedure_.buffers[buffer].is_input && users_.writers[buffer][0] == index &&
                          (users_.readers[buffer].empty() || users_.readers[buffer][0] > index);
      if (!is_new || !procedure_.covers(epilogue, store) || !same(output, epilogue.accesses[load])) continue;
      result.buffer = buffer;
      Kernel in_place = te::with_same_axes(epilogue);
      epilogue.accesses[load] = epilogue.accesses[store.access];
      te::Import{}.stores(in_place, epilogue);
      epilogue = std::move(in_place);
      return;
    }
  }

  Procedure& procedure_;
  const CostModel& costs_;
  const BufferUsers users_;
  /// By a kernel's index, that of the call whose epilogue it is.
  std::vector<std::optional<size_t>> call_before_;
};

}  // namespace

void attach_epilogues(Procedure& procedure, const CostModel& costs) { EpilogueFinder(procedure, costs).run(); }

}  // namespace braid
