#pragma once

#include <string>

#include "backend/storage/lazy_buffer.h"
#include "backend/trace/call_table.h"
#include "backend/trace/trace.h"
#include "ops/signature.h"

/// The open trace of the process, under one lock. Nothing copies or drops a user's tensor while holding it, because
/// that can take the GIL.
namespace braid {

class PhasedGraph;

using Results = c10::SmallVector<c10::IValue, 3>;

enum class Recorded : uint8_t {
  Yes,
  /// The signature has not been seen: teach it with `learn_call`.
  Unknown,
  /// The op must run at once.
  No,
};

/// Records the call if its signature is known. `results` gets a value for each return, with None where the op returns
/// one of its arguments.
Recorded try_record(const Signature& signature, Results& results);

/// Whether eager could refuse the call, or give a result that depends on its loop order, because a written operand
/// shares memory with another. That depends on offsets, which the signature does not show.
bool overlaps_itself(const Call& call, const Signature& signature);

void learn_call(Call call, c10::IntArrayRef words);
/// The known call with these words, which is `call` if there was none, and the table that owns it.
std::pair<const Call*, std::shared_ptr<CallTable>> intern_call(const Call& call, c10::IntArrayRef words);
std::optional<RuleCheck> find_rule_check(const std::vector<int64_t>& structure);
void learn_rule_check(std::vector<int64_t> structure, RuleCheck check);

/// Runs everything that is pending. It does not wait for a GPU. Like `try_record` and `materialize`, it throws what a
/// signal's handler raises meanwhile, and the rest of the work then runs when the device is next used.
void flush(const char* reason);
void flush_random_ops();

enum class Intent : uint8_t { Read, Write, Replace };
/// The buffer's real memory, after running the trace if that has any bearing on the intent. Unless the contents are
/// to be replaced, it raises the fault that damaged them.
c10::Storage materialize(LazyBuffer& buffer, Intent intent, const char* reason);

/// Runs the open trace if that has any bearing on the intent.
void settle(const LazyBuffer& buffer, Intent intent, const char* reason);

/// A trace that is kept, to be run many times. It shares its plans with every trace of the same structure.
struct LinkedTrace {
  Trace trace;
  /// The table that its calls are from. The plans are valid for as long as that is the recorder's.
  std::shared_ptr<CallTable> table;
  PhasedGraph* graph = nullptr;
};
/// Runs the trace beside the open one. The buffers must be settled.
void run_linked(LinkedTrace& linked, c10::ArrayRef<LazyBuffer*> buffers);

/// For the deleter of a braid storage.
void release_buffer(LazyBuffer* buffer) noexcept;

/// Flushes, forgets all plans, and makes later ones with this codegen.
void use_codegen(const std::string& name);

void install_fork_handlers();

}  // namespace braid
