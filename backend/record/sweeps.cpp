#include "backend/record/sweeps.h"

#include "backend/explain/explain.h"
#include "backend/record/loan.h"
#include "backend/target/backing.h"
#include "lowering/stats.h"

namespace braid {
namespace {

constexpr const char* kSweepsAtTheCall = "a recurrent layer takes all its steps in one call";

class SweepLoan {
 public:
  at::Tensor lend(const at::Tensor& tensor, Intent intent) {
    return tensor.defined() ? loan_.lend(tensor, intent) : tensor;
  }

  /// `intent` applies to all the tensors that a forward sweep writes.
  Sweep lend(const Sweep& sweep, Intent intent) {
    return {.cell = sweep.cell,
            .is_reversed = sweep.is_reversed,
            .batch_sizes = sweep.batch_sizes,
            .weight = lend(sweep.weight, Intent::Read),
            .projection = lend(sweep.projection, Intent::Read),
            .bias = lend(sweep.bias, Intent::Read),
            .gates = lend(sweep.gates, intent),
            .earlier_hidden = lend(sweep.earlier_hidden, intent),
            .kept = lend(sweep.kept, intent),
            .unprojected = lend(sweep.unprojected, intent)};
  }

  SweepStates lend(const SweepStates& states, Intent for_output) {
    return {lend(states.hidden, Intent::Write), lend(states.cell, Intent::Write), lend(states.output, for_output)};
  }

 private:
  Loan loan_{Loan::Borrower::Aten, kSweepsAtTheCall, [] { return "runs a recurrent layer"; }};
};

void run_lent_sweep(const Operator& op, c10::function_ref<void()> sweep) {
  const ExplainedImmediateOp explained(op, kSweepsAtTheCall);
  sweep();
  ++stats().ops_immediate;
  explained.finish();
}

}  // namespace

void sweep_at_once(const Operator& op, const Sweep& sweep, const SweepStates& states) {
  SweepLoan loan;
  const Sweep lent_sweep = loan.lend(sweep, Intent::Write);
  const SweepStates lent_states = loan.lend(states, Intent::Write);
  run_lent_sweep(op, [&] { target().sweeper()->forward(lent_sweep, lent_states); });
}

void sweep_backward_at_once(const Operator& op, const Sweep& sweep, const SweepStates& gradients,
                            const SweepGradients& results) {
  SweepLoan loan;
  const Sweep lent_sweep = loan.lend(sweep, Intent::Read);
  const SweepStates lent_gradients = loan.lend(gradients, Intent::Read);
  const SweepGradients lent_results{loan.lend(results.input_gates, Intent::Write),
                                    loan.lend(results.hidden_gates, Intent::Write),
                                    loan.lend(results.projected, Intent::Write)};
  run_lent_sweep(op, [&] { target().sweeper()->backward(lent_sweep, lent_gradients, lent_results); });
}

}  // namespace braid
