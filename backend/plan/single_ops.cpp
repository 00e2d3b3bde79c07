#include "backend/plan/single_ops.h"

#include <ATen/record_function.h>

#include <cstring>

#include "backend/execute/frame.h"
#include "backend/plan/lower_trace.h"

namespace braid {

struct SingleOps::Formula {
  Tape tape;
  /// Its first buffers are the op's operands and results, each from its first element on. Nothing if it needs a call.
  std::optional<Plan> plan;
};

namespace {

/// Sizes that happen to be equal leave guards, so a node may need several formulas. Beyond this many, the oldest is
/// dropped.
constexpr size_t kMostFormulasOfANode = 16;

/// A formula with the sizes of one call.
class SingleOp final : public Routine {
 public:
  SingleOp(std::shared_ptr<const SingleOps::Formula> formula, std::vector<int64_t> values)
      : formula_(std::move(formula)), plan_(formula_->plan.value()), values_(std::move(values)) {}

  std::string name() const override { return "the op's own formula"; }

  void run(Frame& frame) const override {
    const Trace& trace = frame.trace();
    const Trace::Entry& entry = trace.entries[frame.call().position];
    RECORD_FUNCTION(entry.call->op->schema().name(), c10::ArrayRef<const c10::IValue>());
    Scratch scratch;
    const Addresses addresses = place_buffers(frame.execution(), entry, scratch);
    c10::SmallVector<int64_t, 8> scalars;
    for (te::ScalarSource source : plan_.scalar_table) {
      source.index += static_cast<int32_t>(entry.first_scalar);
      scalars.push_back(source.entry_from(trace.scalars));
    }
    for (const PlanStep& step : plan_.steps) {
      const auto& kernel = std::get<KernelCall>(step.action);
      c10::SmallVector<void*, 16> pointers;
      for (const KernelCall::Pointer& pointer : kernel.pointers)
        pointers.push_back(addresses[pointer.buffer] + pointer.byte_offset.in(values_));
      kernel.executable->run({pointers, values_, scalars.data() + kernel.first_scalar});
    }
  }

 private:
  using Addresses = c10::SmallVector<char*, 16>;
  using Scratch = c10::SmallVector<c10::DataPtr, 4>;

  /// A formula assumes that its operands do not alias, so one that may overlap what the op writes is copied.
  static bool is_overwritten(const Call& call, c10::ArrayRef<Trace::Operand> operands, size_t read) {
    for (size_t written = 0; call.writes && !call.is_written[read] && written < operands.size(); ++written) {
      if (call.is_written[written] && operands[written].slot == operands[read].slot &&
          (operands[written].offset != operands[read].offset || call.operands[written] != call.operands[read]))
        return true;
    }
    return false;
  }

  Addresses place_buffers(Execution& execution, const Trace::Entry& entry, Scratch& scratch) const {
    const Call& call = *entry.call;
    const auto allocate = [&](int64_t bytes) {
      return static_cast<char*>(scratch.emplace_back(target().allocator()->allocate(bytes)).get());
    };
    const c10::ArrayRef<Trace::Operand> operands = execution.trace().operands_of(entry);
    Addresses addresses;
    for (size_t k = 0; k < operands.size(); ++k) {
      const auto element_bytes = static_cast<int64_t>(c10::elementSize(call.operands[k].dtype));
      char*& start = addresses.emplace_back(execution.address(operands[k].slot) + operands[k].offset * element_bytes);
      if (is_overwritten(call, operands, k))
        start = static_cast<char*>(std::memcpy(allocate(call.operand_bytes[k]), start, call.operand_bytes[k]));
    }
    for (int k = 0; k < std::ssize(call.results); ++k) addresses.push_back(execution.address(entry.first_result + k));
    for (size_t buffer = addresses.size(); buffer < plan_.buffers.size(); ++buffer)
      addresses.push_back(plan_.lifetimes[buffer].is_used() ? allocate(plan_.buffers[buffer].bytes.in(values_))
                                                            : nullptr);
    return addresses;
  }

  const std::shared_ptr<const SingleOps::Formula> formula_;
  const Plan& plan_;
  const std::vector<int64_t> values_;
};

/// A trace of that op alone, in which each tensor has a storage to itself.
Trace on_its_own(const Trace& trace, const Trace::Entry& entry) {
  const Call& call = *entry.call;
  Trace alone{.settings = trace.settings};
  const Trace::Entry only = alone.begin_entry(call);
  for (int k = 0; k < std::ssize(call.operands); ++k) {
    alone.slots.push_back({call.operand_bytes[k], /*is_input=*/true, /*is_live=*/true});
    alone.add_operand(k, 0);
  }
  alone.scalars = trace.scalars_of(entry).vec();
  for (const int64_t bytes : call.result_bytes) alone.slots.push_back({bytes, /*is_input=*/false, /*is_live=*/true});
  alone.end_entry(only);
  return alone;
}

/// In `small_dims`, for one that is a symbol.
constexpr int64_t kAnySize = -1;

std::shared_ptr<const SingleOps::Formula> lower_alone(const Trace& alone, c10::IntArrayRef dims,
                                                      c10::IntArrayRef small_dims, Codegen& codegen) {
  const auto formula = std::make_shared<SingleOps::Formula>();
  const Tape::Scope scope(formula->tape);
  std::vector<Sym> symbols;
  for (int64_t k = 0; k < std::ssize(dims); ++k)
    symbols.push_back(small_dims[k] == kAnySize ? formula->tape.symbol(k, dims[k]) : Sym(dims[k]));
  try {
    formula->plan = plan_of_kernels_alone(alone, symbols, codegen);
  } catch (const c10::Error& error) {
    report_planning_failure(error.msg());
  }
  return formula;
}

}  // namespace

std::shared_ptr<const Routine> SingleOps::routine_for(const Trace& trace, const Trace::Entry& entry, Codegen& codegen) {
  if (!entry.call->op->is_declared() || entry.call->is_random) return nullptr;
  const Trace alone = on_its_own(trace, entry);
  std::vector<int64_t> dims, values;
  alone.collect_dims(dims);
  std::vector<int64_t> small_dims = dims;
  std::ranges::replace_if(
      small_dims, [&](int64_t dim) { return dim > codegen.model().costs.loops.tiny_axis; }, kAnySize);
  std::vector<std::shared_ptr<const Formula>>& known = formulas_[{entry.call->node, small_dims}];
  auto found = std::ranges::find_if(known, [&](const auto& formula) { return formula->tape.evaluate(dims, values); });
  if (found == known.end()) {
    if (known.size() == kMostFormulasOfANode) known.erase(known.begin());
    found = known.insert(known.end(), lower_alone(alone, dims, small_dims, codegen));
    TORCH_INTERNAL_ASSERT((*found)->tape.evaluate(dims, values));
  }
  return (*found)->plan ? std::make_shared<SingleOp>(*found, std::move(values)) : nullptr;
}

std::vector<std::shared_ptr<const Routine>> SingleOps::routines_for(const Trace& trace, Codegen& codegen) {
  std::vector<std::shared_ptr<const Routine>> routines;
  routines.reserve(trace.entries.size());
  const std::lock_guard lock(mutex_);
  for (const Trace::Entry& entry : trace.entries) {
    auto known = routines_.find(entry.call->id);
    if (known == routines_.end()) known = routines_.emplace(entry.call->id, routine_for(trace, entry, codegen)).first;
    routines.push_back(known->second);
  }
  return routines;
}

}  // namespace braid
