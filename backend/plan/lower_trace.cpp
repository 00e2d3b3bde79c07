#include "backend/plan/lower_trace.h"

#include "backend/execute/typed_call.h"
#include "backend/plan/plan_cache.h"
#include "backend/plan/single_ops.h"
#include "lowering/passes/lifetimes.h"
#include "lowering/plan/optimize.h"
#include "ops/generated_nodes.h"

namespace braid {
namespace {

using Value = GraphBuilder::Value;

/// Reads the views of a trace's ops, one op after another, from a list like that of Trace::collect_dims.
template <class Dim>
class ViewReader {
 public:
  struct Views {
    std::vector<Operand> operands;
    /// One for each return value.
    std::vector<View> results;
  };

  ViewReader(const Trace& trace, const Dim* dims) : trace_(trace), dims_(dims), next_(dims + trace.slots.size()) {}

  std::vector<Buffer> buffers() const {
    std::vector<Buffer> buffers;
    buffers.reserve(trace_.slots.size());
    for (const Trace::Slot& slot : trace_.slots)
      buffers.push_back({dims_[buffers.size()], slot.is_input, slot.is_live});
    return buffers;
  }

  void skip(const Trace::Entry& entry) { next_ += entry.call->dims.size() + entry.call->operands.size(); }

  Views read(const Trace::Entry& entry) {
    const Call& call = *entry.call;
    Views views;
    views.operands.reserve(call.operands.size());
    for (size_t k = 0; k < call.operands.size(); ++k)
      views.operands.push_back({take_view(call.operands[k], trace_.operands_of(entry)[k].slot), call.is_written[k]});
    views.results.reserve(call.returns.size());
    for (const Return& value : call.returns) {
      if (value.kind == Return::Kind::Fresh) {
        views.results.push_back(
            take_view(call.results[value.index], entry.first_result + static_cast<int>(value.index)));
      } else {
        views.results.emplace_back();
      }
    }
    for (Operand& operand : views.operands) operand.view.offset = *next_++;
    return views;
  }

 private:
  View take_view(const Layout& layout, int buffer) {
    const Dim* sizes = next_;
    const Dim* strides = sizes + layout.sizes.size();
    next_ = strides + layout.sizes.size();
    return {buffer, layout.dtype, Syms(sizes, strides), Syms(strides, next_), 0, layout.is_conj, layout.is_neg};
  }

  const Trace& trace_;
  const Dim* dims_;
  const Dim* next_;
};

/// Follows what each buffer holds as the ops are lowered, and so turns reads and writes into edges.
class BufferContents {
 public:
  BufferContents(GraphBuilder& builder, size_t buffers) : builder_(builder), contents_(buffers) {}

  Value storage(int buffer) {
    Value& storage = contents_[buffer].storage;
    if (storage == nullptr) storage = nodes::storage(builder_, buffer);
    return storage;
  }

  Value read(const View& view) {
    const Contents& known = contents_[view.buffer];
    const std::vector<int64_t> code = view.encode();
    return known.latest_view == code ? known.latest : nodes::strided_read(builder_, storage(view.buffer), code);
  }

  /// A new tensor is all that its buffer holds.
  void create(const View& view, Value result) { contents_[view.buffer] = {result, result, view.encode()}; }

  void overwrite(const View& view, Value result) {
    const Contents& known = contents_[view.buffer];
    if (known.storage == known.latest && known.latest_view == view.encode()) return create(view, result);
    Value after = nodes::scatter_write(builder_, storage(view.buffer), result, view.buffer);
    contents_[view.buffer] = {after, result, view.encode()};
  }

  /// For a write whose values are no result of the op.
  void change(int buffer, Value any_result) {
    contents_[buffer] = {nodes::written_by(builder_, storage(buffer), any_result, buffer)};
  }

 private:
  struct Contents {
    Value storage = nullptr;
    /// The tensor that was last written to it, if that is a value of the graph, and where it lies.
    Value latest = nullptr;
    std::vector<int64_t> latest_view = {};
  };

  GraphBuilder& builder_;
  std::vector<Contents> contents_;
};

class TraceLowering {
 public:
  TraceLowering(const Trace& trace, c10::ArrayRef<Sym> dims)
      : trace_(trace),
        views_(trace, dims.data()),
        builder_(views_.buffers()),
        contents_(builder_, trace.slots.size()) {}

  Graph run(c10::ArrayRef<Pattern> patterns, const CostModel& costs) {
    for (int position = 0; position < std::ssize(trace_.entries); ++position) lower(position);
    for (int slot = 0; slot < std::ssize(trace_.slots); ++slot) {
      if (trace_.slots[slot].is_live) builder_.add_output(contents_.storage(slot));
    }
    return builder_.finish(patterns, costs);
  }

 private:
  Value lower_argument(int position, size_t argument, const Input& input, const std::vector<Operand>& operands) {
    if (const auto* tensor = std::get_if<TensorRef>(&input)) return contents_.read(operands[tensor->operand].view);
    if (const auto* generator = std::get_if<GeneratorRef>(&input))
      return nodes::generator_input(builder_, generator->index);
    if (const auto* scalar = std::get_if<ScalarRef>(&input))
      return nodes::scalar_input(builder_, scalar->index, scalar->dtype, static_cast<int64_t>(scalar->form));
    if (const auto* list = std::get_if<TensorListRef>(&input)) {
      Node::Values elements;
      for (const int operand : list->operands)
        elements.push_back(operand < 0 ? builder_.missing_tensor() : contents_.read(operands[operand].view));
      return builder_.list(elements, list->has_optional_elements);
    }
    if (trace_.entries[position].call->op->pins_constant(argument))
      return builder_.constant(std::get<c10::IValue>(input));
    return nodes::attribute_input(builder_, position, static_cast<int64_t>(argument));
  }

  void lower(int position) {
    const Call& call = *trace_.entries[position].call;
    const bool is_in_place = call.op->declared.is_in_place;
    ViewReader<Sym>::Views views = views_.read(trace_.entries[position]);
    const Builtin recorded = Builtin::as_recorded(trace_, position);
    const Node::Values results = call.node->Lower(builder_, [&](size_t argument) {
      return lower_argument(position, argument, recorded.arguments()[argument], views.operands);
    });

    GraphBuilder::Facts facts{position, call.op->name(), call.promoted, is_in_place, call.is_random, {}, views.results};
    if (is_in_place) facts.results = {views.operands[0].view};
    for (int k = 0; k < std::ssize(views.operands); ++k) {
      if (!views.operands[k].is_written) continue;
      facts.written.push_back(k);
      if (is_in_place && k == 0) {
        contents_.overwrite(views.operands[k].view, results[0]);
      } else {
        contents_.change(views.operands[k].view.buffer, results[0]);
      }
    }
    builder_.describe(results[0], facts);
    for (size_t k = 0; k < views.results.size(); ++k) {
      if (views.results[k].buffer >= 0) contents_.create(views.results[k], results[k]);
    }
  }

  const Trace& trace_;
  ViewReader<Sym> views_;
  GraphBuilder builder_;
  BufferContents contents_;
};

void give_routines(Graph& graph, const Trace& trace, const Implementations& implementations) {
  for (Operation& operation : graph.operations) {
    const Trace::Entry& entry = trace.entries[operation.position];
    const auto builtin = std::make_shared<const Builtin>(*entry.call->op, operation.arguments);
    operation.builtin = builtin;
    if (!operation.library_routine)
      operation.implemented = implement(implementations, builtin->named(operation), builtin);
    operation.takes_channels_last = entry.call->op->declared.takes_channels_last && trace.scalars_of(entry).empty();
  }
}

std::pair<Graph, Procedure> lower_trace(const Trace& trace, c10::ArrayRef<Sym> dims, const Target& target,
                                        const Codegen& codegen) {
  Rewrites rewrites = target.rewrites(trace.settings);
  if (rewrites.prologue_pass && codegen.makes_prologues()) rewrites.passes.push_back(*rewrites.prologue_pass);
  Graph graph = TraceLowering(trace, dims).run(rewrites.patterns, codegen.model().costs);
  give_routines(graph, trace, target.implementations(trace.settings));
  for (const auto pass : rewrites.graph_passes) pass(graph, codegen.model().costs);
  Procedure procedure = optimize(graph, rewrites.passes, codegen);
  return {std::move(graph), std::move(procedure)};
}

std::vector<BufferUse> uses_of(const Trace& trace, const Trace::Entry& entry) {
  const Call& call = *entry.call;
  std::vector<BufferUse> uses;
  uses.reserve(call.operands.size() + call.results.size());
  for (const Trace::Operand& operand : trace.operands_of(entry))
    uses.push_back({operand.slot, call.is_written[uses.size()]});
  for (int k = 0; k < std::ssize(call.results); ++k) uses.push_back({entry.first_result + k, /*writes=*/true});
  return uses;
}

/// Whether a live storage depends on each op, or it draws random numbers.
std::vector<bool> needed_ops(const Trace& trace) {
  std::vector<bool> is_needed(trace.entries.size()), is_slot_needed(trace.slots.size());
  for (size_t slot = 0; slot < trace.slots.size(); ++slot) is_slot_needed[slot] = trace.slots[slot].is_live;
  for (size_t position = trace.entries.size(); position-- > 0;) {
    const Trace::Entry& entry = trace.entries[position];
    const Call& call = *entry.call;
    const c10::ArrayRef<Trace::Operand> operands = trace.operands_of(entry);
    bool matters = call.is_random;
    for (size_t k = 0; k < call.results.size(); ++k) matters = matters || is_slot_needed[entry.first_result + k];
    for (size_t k = 0; k < operands.size(); ++k)
      matters = matters || (call.is_written[k] && is_slot_needed[operands[k].slot]);
    is_needed[position] = matters;
    for (size_t k = 0; matters && k < operands.size(); ++k) is_slot_needed[operands[k].slot] = true;
  }
  return is_needed;
}

/// A step for each needed op. It runs the op's formula if there is one, else the first implementation that accepts the
/// op, and else ATen.
Plan plan_each_op(const Trace& trace, const std::vector<bool>& is_needed,
                  std::vector<std::shared_ptr<const Routine>> formulas, const Implementations& implementations) {
  std::vector<int64_t> dims;
  trace.collect_dims(dims);
  ViewReader<int64_t> reader(trace, dims.data());
  Procedure storages = Procedure::on_storages(reader.buffers());
  Plan plan{std::move(storages.buffers), std::move(storages.final_buffers)};
  plan.builtin_ops = std::ranges::count(is_needed, true);
  plan.lifetimes.resize(plan.buffers.size());
  plan.steps.reserve(trace.entries.size());
  for (int position = 0; position < std::ssize(trace.entries); ++position) {
    const Trace::Entry& entry = trace.entries[position];
    if (!is_needed[position]) {
      reader.skip(entry);
      continue;
    }
    CallStep call{.routine = std::move(formulas[position]), .position = position};
    if (call.routine) {
      reader.skip(entry);
    } else {
      ViewReader<int64_t>::Views views = reader.read(entry);
      call.operands = std::move(views.operands);
      call.results = std::move(views.results);
      const auto builtin = std::make_shared<const Builtin>(Builtin::as_recorded(trace, position));
      call.routine = implement(implementations, builtin->named(call), builtin);
      if (!call.routine) call.routine = builtin;
    }
    plan.steps.push_back({std::move(call), uses_of(trace, entry)});
    for (const BufferUse& use : plan.steps.back().uses) {
      Lifetime& lifetime = plan.lifetimes[use.buffer];
      lifetime = {std::min(lifetime.first, plan.steps.size() - 1), plan.steps.size() - 1};
    }
  }
  plan_releases(plan);
  return plan;
}

}  // namespace

Plan plan_trace(const Trace& trace, c10::ArrayRef<Sym> dims, const Target& target, Codegen& codegen) {
  auto [graph, procedure] = lower_trace(trace, dims, target, codegen);
  procedure.must_repeat_bits = must_repeat_bits(trace);
  procedure.scalar_hints.assign(trace.scalars.begin(), trace.scalars.end());
  return make_plan(graph, std::move(procedure), codegen);
}

int64_t peak_if_planned(const Trace& trace, const Target& target, const Codegen& codegen) {
  std::vector<int64_t> dims;
  trace.collect_dims(dims);
  Tape tape;
  const Tape::Scope scope(tape);
  return peak_of(lower_trace(trace, std::vector<Sym>(dims.begin(), dims.end()), target, codegen).second).bytes;
}

std::optional<Plan> plan_of_kernels_alone(const Trace& trace, c10::ArrayRef<Sym> dims, Codegen& codegen) {
  Graph graph = TraceLowering(trace, dims).run(/*patterns=*/{}, codegen.model().costs);
  give_routines(graph, trace, Implementations());
  Procedure procedure = optimize(graph, /*targets_passes=*/{}, codegen);
  if (std::ranges::any_of(procedure.steps, [](const Step& step) { return std::holds_alternative<CallStep>(step); }))
    return std::nullopt;
  TORCH_INTERNAL_ASSERT(procedure.loops.empty() && procedure.final_buffers == Procedure(graph.buffers).final_buffers);
  return assemble_plan(std::move(procedure), codegen);
}

Plan plan_as_recorded(const Trace& trace) {
  return plan_each_op(trace, std::vector(trace.entries.size(), true),
                      std::vector<std::shared_ptr<const Routine>>(trace.entries.size()), Implementations());
}

Plan plan_op_by_op(const Trace& trace, const PlanContext& context) {
  Codegen* const codegen = context.codegen.for_single_ops();
  if (codegen == nullptr) return plan_as_recorded(trace);
  const auto is_heavy = [](const Trace::Entry& entry) { return entry.call->op->effects.computes != Computes::Other; };
  return plan_each_op(
      trace, needed_ops(trace), context.single_ops->routines_for(trace, *codegen),
      std::ranges::any_of(trace.entries, is_heavy) ? target().implementations(trace.settings) : Implementations());
}

}  // namespace braid
