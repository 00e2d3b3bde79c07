#include <algorithm>

#include "lowering/torchscript/graph_passes.h"

namespace braid {
namespace {

/// The one op that reads a value, on an edge of its own or through one view, or null. If that op writes in place, its
/// scatter write has the value as its storage, which is no second reader.
jit::Node* only_reader(const jit::Value* value) {
  if (!value->hasUses()) return nullptr;
  const auto is_overwrite = [](const jit::Use& use) {
    return use.user->kind() == kinds::kScatterWrite && use.offset == 0;
  };
  const jit::use_list& uses = value->uses();
  const auto read = std::ranges::find_if_not(uses, is_overwrite);
  if (read == uses.end()) return nullptr;
  jit::Node* reader = read->user;
  if (reader->kind() == kinds::kStridedRead) reader = only_reader(reader->output());
  if (reader == nullptr || !is_op(reader) || reader->outputs().size() != 1) return nullptr;
  const bool has_other_uses = std::ranges::any_of(uses, [&](const jit::Use& use) {
    return &use != &*read && !(is_overwrite(use) && use.user->input(1) == reader->output());
  });
  return has_other_uses ? nullptr : reader;
}

/// Whether the op takes all of `source` and nothing else, and leaves each element of its result where it found one.
bool keeps_places(const Operation& operation, const View& source, const ScriptGraph& script) {
  if (operation.operands.size() != 1) return false;
  const View& input = operation.operands[0].view;
  const View& output = operation.results[0];
  const auto are_same = [](Sym a, Sym b) { return same(a, b); };
  return input.dtype == source.dtype && output.dtype == source.dtype && !input.has_math_bits() &&
         std::ranges::equal(input.sizes, output.sizes, are_same) &&
         std::ranges::equal(input.strides, output.strides, are_same) &&
         input.covers(script.buffers[input.buffer].bytes);
}

struct Match {
  std::vector<jit::Node*> nodes;
  std::vector<Operation> operations;
};

std::optional<Match> match_chain(const ScriptGraph& script, jit::Node* first, const std::vector<std::string>& chain) {
  Match match{{first}, {read_operation(script, first)}};
  for (const std::string& overload : c10::ArrayRef(chain).slice(1)) {
    jit::Node* next = only_reader(match.nodes.back()->output());
    if (next == nullptr || overload_of(next) != overload) return std::nullopt;
    Operation operation = read_operation(script, next);
    if (!keeps_places(operation, match.operations.back().results[0], script)) return std::nullopt;
    match.nodes.push_back(next);
    match.operations.push_back(std::move(operation));
  }
  return match;
}

/// The call stands where the first op stood, since its operands may be overwritten before the last. It writes to the
/// last op's buffer, in the first op's layout, and the last op's readers find their own through a view.
void replace_match(ScriptGraph& script, const Match& match, std::shared_ptr<const Routine> routine) {
  jit::Graph& graph = *script.graph;
  jit::Node* first = match.nodes.front();
  jit::Node* last = match.nodes.back();
  jit::Node* call = graph.create(kinds::kLibraryCall, first->inputs())->insertBefore(first);
  call->copyAttributes(*first);
  call->is_(attributes::kBuffers, last->is(attributes::kBuffers));
  call->i_(attributes::kRoutine, std::ssize(script.routines));
  script.routines.push_back(std::move(routine));
  if (last != first) {
    jit::Node* view = graph.create(kinds::kStridedRead, {call->output()})->insertAfter(call);
    view->is_(attributes::kView, view_of(last->output()).encode());
    last->replaceAllUsesWith(view);
  }
  for (jit::Node* node : match.nodes) {
    if (node != first) absorb(call, node);
    node->replaceAllUsesWith(call);
  }
}

}  // namespace

void apply_patterns(ScriptGraph& script, c10::ArrayRef<Pattern> patterns) {
  if (patterns.empty()) return;
  for (jit::Node* node : script.graph->nodes()) {
    // The later ops of an earlier match are still here, with no uses.
    if (!node->kind().is_aten() || !node->hasUses() || node->outputs().size() != 1) continue;
    if (!node->is(attributes::kWritten).empty() || node->i(attributes::kRandom) != 0) continue;
    const std::string overload = overload_of(node);
    for (const Pattern& pattern : patterns) {
      if (pattern.chain.front() != overload) continue;
      const std::optional<Match> match = match_chain(script, node, pattern.chain);
      std::shared_ptr<const Routine> routine = match ? pattern.make_routine(match->operations) : nullptr;
      if (routine == nullptr) continue;
      replace_match(script, *match, std::move(routine));
      break;
    }
  }
}

}  // namespace braid
