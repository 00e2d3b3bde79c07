#pragma once

#include <string>

#include "backend/storage/lazy_buffer.h"
#include "backend/trace/call_table.h"
#include "ops/signature.h"

/// Recording ops, and running what is pending. The caller of any of these holds none of Braid's locks.
namespace braid {

using Results = c10::SmallVector<c10::IValue, 3>;

constexpr const char* kMayRefuseValues = "it checks its values, and must raise any error at the call";

struct Recorded {
  enum Kind : uint8_t {
    Yes,
    /// The signature has not been seen: teach it with `learn_call`.
    Unknown,
    /// The op must run at once.
    No,
  };
  Kind kind = No;
  /// The cause of No, for explanations.
  const char* why_not = "";

  bool operator==(Kind other) const { return kind == other; }
};

/// Records the call in this thread's trace if its signature is known. `results` gets a value for each return, with None
/// where the op returns one of its arguments.
Recorded try_record(const Signature& signature, Results& results);

/// Whether eager could refuse the call, or give a result that depends on its loop order, because a written operand
/// shares memory with another. That depends on offsets, which the signature does not show.
bool overlaps_itself(const Call& call, const Signature& signature);

const char* why_not_recordable(const Call& call);

void learn_call(Call call, c10::IntArrayRef words);
/// Returns the known call with this signature key, adding `call` if there is none, and the table that owns it.
std::pair<const Call*, std::shared_ptr<CallTable>> intern_call(const Call& call, c10::IntArrayRef words);
/// Whether running the op at once would store a wide value whole: its own result, or one that is pending.
bool involves_wide_values(const Call& call, int64_t result_bytes);
int64_t wide_bytes();

/// As OpenTrace::keep_behind, in this thread's trace.
void keep_behind(const at::Tensor& pending, c10::Storage source);

std::optional<RuleCheck> find_rule_check(const std::vector<int64_t>& structure);
void learn_rule_check(std::vector<int64_t> structure, RuleCheck check);

/// Runs everything that is pending, of every thread. It does not wait for a GPU. Like `try_record`, it throws what a
/// signal's handler raises meanwhile, and the rest of the work then runs when it is next needed.
void flush(const char* reason);
/// The same for this thread's trace alone.
void flush_this_thread(const char* reason);
/// The same, unless a GPU would be done with the work in the time that a flush takes.
void flush_if_worth_overlapping(const char* reason);
/// Makes the cut that the next op would make, so that backward's failure comes before whatever the caller does next.
void flush_if_backward_ended();
/// Flushes if the trace alone keeps too much memory alive. It is for code that allocates without recording an op, as
/// loading a model does.
void flush_if_holding_too_much();
/// Runs the pending draws from this backing generator, or from any if that is null.
void flush_draws(const c10::GeneratorImpl* generator);

/// Flushes, forgets all plans, and makes later ones with this codegen.
void use_codegen(const std::string& name);

void install_fork_handlers();

}  // namespace braid
