#include "backend/cpu/calls/embedding_gradients.h"

#include <ATen/ops/embedding_dense_backward.h>

#include <span>

#include "backend/execute/frame.h"
#include "backend/execute/typed_call.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

/// With fewer rows than this for each index, the table would be little larger than the sums.
constexpr int64_t kFewestRowsForAnIndex = 4;

/// Its first result has a row of zeros and then the sum for each row in use. Its second maps each row of the table to
/// one of those.
class UsedRowSums final : public Routine {
 public:
  enum Result : uint8_t { kSums, kPlaces };

  explicit UsedRowSums(std::shared_ptr<const Builtin> builtin) : builtin_(std::move(builtin)) {}

  std::string name() const override { return "Braid's sums over the rows in use"; }

  void run(Frame& frame) const override {
    const calls::Scatter scatter = calls::Scatter::of(builtin_->named(frame.call())).value();
    const at::Tensor indices =
        frame.tensor(*scatter.indices[0])
            .to(c10::kLong, /*non_blocking=*/false, /*copy=*/true, c10::MemoryFormat::Contiguous);
    const at::Tensor places = frame.result(kPlaces).zero_();
    int64_t* const place_of = places.data_ptr<int64_t>();
    int64_t rows_in_use = 0;
    for (int64_t& index : std::span(indices.data_ptr<int64_t>(), indices.numel())) {
      // ATen passes over bad indices too: they are forward's to report.
      const bool counts = index >= 0 && index < places.numel() && index != scatter.padding_row;
      if (counts && place_of[index] == 0) place_of[index] = ++rows_in_use;
      index = counts ? place_of[index] : 0;
    }
    frame.keep_result(kSums, at::embedding_dense_backward(frame.tensor(scatter.source), indices, indices.numel() + 1,
                                                          /*padding_idx=*/0, scatter.divides_by_count));
  }

 private:
  std::shared_ptr<const Builtin> builtin_;
};

/// Null unless the step is such a gradient, and a kernel reads it.
std::shared_ptr<const Builtin> builtin_of_sparse_gradient(const Step& step, const Procedure& procedure,
                                                          const BufferUsers& users) {
  const std::optional<calls::Scatter> scatter = described_as<calls::Scatter>(step);
  if (!scatter || scatter->indexing != calls::Scatter::Indexing::Rows) return nullptr;
  const View &table = scatter->result, &indices = *scatter->indices[0];
  if (table.empty() || indices.empty() || !te::is_supported(table.dtype)) return nullptr;
  const std::vector<size_t>& readers = users.readers[table.buffer];
  const bool feeds_a_kernel = !readers.empty() && std::holds_alternative<te::Kernel>(procedure.steps[readers[0]]);
  const bool is_sparse = product(indices.sizes).hint() * kFewestRowsForAnIndex <= table.sizes[0].hint();
  return feeds_a_kernel && is_sparse ? builtin_of(step) : nullptr;
}

te::Kernel spreading_stage(const View& sums, const View& places, const View& table, int position) {
  te::Kernel stage;
  stage.positions = {position};
  stage.axes = {{table.sizes[0]}, {table.sizes[1]}};
  const Sym width = table.sizes[1];
  const te::Term place{
      &stage,
      stage.add({te::Op::Load, c10::kLong, {-1, -1, -1}, stage.add_access({places.buffer, c10::kLong, 0, {1, 0}})})};
  const te::Term shift = place * te::Term{&stage, stage.add_size(width)};
  const int row = stage.add_access({sums.buffer, sums.dtype, 0, {0, 1}, width, (sums.sizes[0] - 1) * width});
  const int value = stage.add({te::Op::Gather, te::compute_type(sums.dtype), {shift.id, -1, -1}, row});
  stage.stores.push_back({stage.add_access({table.buffer, table.dtype, table.offset, table.strides}), value});
  return te::normalize(stage);
}

}  // namespace

void sum_used_rows_only(Procedure& procedure, const CostModel& /*costs*/) {
  const BufferUsers users(procedure);
  // Goes backwards, so that inserting a stage does not shift the indices of those still to be inserted.
  std::vector<std::pair<size_t, te::Kernel>> stages;
  for (size_t index = procedure.steps.size(); index-- > 0;) {
    std::shared_ptr<const Builtin> builtin = builtin_of_sparse_gradient(procedure.steps[index], procedure, users);
    if (!builtin) continue;
    auto& call = std::get<CallStep>(procedure.steps[index]);
    const View table = call.results[0];
    const auto new_view = [&](c10::ScalarType dtype, const Syms& sizes, const Syms& strides) {
      return View{procedure.add_buffer(product(sizes) * static_cast<int64_t>(c10::elementSize(dtype))), dtype, sizes,
                  strides, 0};
    };
    const View sums =
        new_view(table.dtype, {product(call.operands[1].view.sizes) + 1, table.sizes[1]}, {table.sizes[1], 1});
    const View places = new_view(c10::kLong, {table.sizes[0]}, {1});
    call.results = {sums, places};
    call.routine = std::make_shared<UsedRowSums>(std::move(builtin));
    call.refusal = "it scatters";
    stages.emplace_back(index, spreading_stage(sums, places, table, call.position));
  }
  for (auto& [index, stage] : stages)
    procedure.steps.emplace(procedure.steps.begin() + static_cast<int64_t>(index) + 1, std::move(stage));
}

}  // namespace braid
