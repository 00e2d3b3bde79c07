#include "backend/plan/lower_trace.h"

#include "ops/generated_nodes.h"

namespace braid {
namespace {

using Value = GraphBuilder::Value;

std::vector<Buffer> buffers_of(const Trace& trace) {
  std::vector<Buffer> buffers;
  buffers.reserve(trace.slots.size());
  for (const Trace::Slot& slot : trace.slots) buffers.push_back({slot.bytes, slot.is_input, slot.is_live});
  return buffers;
}

Builtin builtin_of(const Trace& trace, int position) {
  const Trace::Entry& entry = trace.entries[position];
  Builtin builtin{position, {}, {}, entry.call->is_written};
  for (const Trace::Operand& operand : trace.operands_of(entry)) builtin.operands.push_back(operand.slot);
  for (int k = 0; k < std::ssize(entry.call->results); ++k) builtin.results.push_back(entry.first_result + k);
  return builtin;
}

class TraceLowering {
 public:
  TraceLowering(const Trace& trace, std::vector<Buffer> buffers, const Sym* dims)
      : trace_(trace), builder_(std::move(buffers)), next_dim_(dims) {}

  Graph run() {
    for (int position = 0; position < std::ssize(trace_.entries); ++position) lower(position);
    return builder_.finish();
  }

 private:
  View take_view(const Layout& layout, int buffer) {
    const size_t rank = layout.sizes.size();
    View view{buffer,
              layout.dtype,
              Syms(next_dim_, next_dim_ + rank),
              Syms(next_dim_ + rank, next_dim_ + 2 * rank),
              0,
              layout.is_conj || layout.is_neg};
    next_dim_ += 2 * rank;
    return view;
  }

  void write(const View& view, Value value) {
    builder_.storage(view.buffer) =
        scatter_write_.Lower(builder_, {builder_.storage(view.buffer), value, builder_.handle(view)})[0];
  }

  Node::Values lower_arguments(const Trace::Entry& entry, const Node::Values& operands) {
    using Kind = Argument::Kind;
    Node::Values values;
    auto operand = operands.begin();
    auto scalar = static_cast<int>(entry.first_scalar);
    for (const Argument& argument : entry.call->arguments) {
      if (argument.kind == Kind::Tensor) {
        values.push_back(*operand++);
      } else if (argument.kind == Kind::Tensors || argument.kind == Kind::OptionalTensors) {
        Node::Values elements;
        for (const bool present : argument.is_present) elements.push_back(present ? *operand++ : builder_.constant({}));
        values.push_back(builder_.list(elements, argument.kind == Kind::OptionalTensors));
      } else if (argument.kind == Kind::Number || argument.kind == Kind::HostTensor) {
        const Node::Values attributes{builder_.handle(ScalarRef{scalar++, argument.dtype}),
                                      builder_.constant(argument.kind == Kind::HostTensor)};
        values.push_back(scalar_input_.Lower(builder_, attributes)[0]);
      } else {
        values.push_back(builder_.constant(argument.constant));
      }
    }
    return values;
  }

  void lower(int position) {
    const Trace::Entry& entry = trace_.entries[position];
    const Call& call = *entry.call;
    Builtin recorded = builtin_of(trace_, position);
    std::vector<View> operands;
    std::vector<View> results;
    for (size_t k = 0; k < call.operands.size(); ++k)
      operands.push_back(take_view(call.operands[k], recorded.operands[k]));
    for (size_t k = 0; k < call.results.size(); ++k) results.push_back(take_view(call.results[k], recorded.results[k]));
    Node::Values reads;
    for (View& view : operands) {
      view.offset = *next_dim_++;
      reads.push_back(strided_read_.Lower(builder_, {builder_.storage(view.buffer), builder_.handle(view)})[0]);
    }
    builder_.begin({.position = position,
                    .recorded_name = call.op->name(),
                    .promoted = call.promoted,
                    .operand_buffers = std::move(recorded.operands),
                    .result_buffers = std::move(recorded.results),
                    .operand_written = call.is_written,
                    .can_merge = call.can_merge()},
                   /*has_effects=*/call.is_random);
    const Node::Values values = call.node->Lower(builder_, lower_arguments(entry, reads));
    for (size_t k = 0; k < operands.size(); ++k) {
      if (call.is_written[k]) write(operands[k], call.op->declared.is_in_place ? values[0] : reads[k]);
    }
    for (size_t k = 0; k < call.returns.size(); ++k) {
      if (call.returns[k].kind == Return::Kind::Fresh) write(results[call.returns[k].index], values[k]);
    }
  }

  const Trace& trace_;
  GraphBuilder builder_;
  const Sym* next_dim_;
  nodes::StridedRead strided_read_;
  nodes::ScatterWrite scatter_write_;
  nodes::ScalarInput scalar_input_;
};

}  // namespace

Graph lower_trace(const Trace& trace, c10::ArrayRef<Sym> dims) {
  std::vector<Buffer> buffers = buffers_of(trace);
  for (size_t slot = 0; slot < buffers.size(); ++slot) buffers[slot].bytes = dims[slot];
  return TraceLowering(trace, std::move(buffers), dims.data() + trace.slots.size()).run();
}

Plan plan_as_recorded(const Trace& trace) {
  Procedure procedure(buffers_of(trace));
  procedure.steps.reserve(trace.entries.size());
  for (int position = 0; position < std::ssize(trace.entries); ++position)
    procedure.steps.emplace_back(builtin_of(trace, position));
  return assemble_plan(std::move(procedure), nullptr);
}

}  // namespace braid
