#pragma once

#include <map>
#include <optional>

#include "lowering/passes/procedure.h"

/// One step, seen as rows that can be computed a block at a time.
namespace braid {

/// A division of a buffer into rows. Element e belongs to row `(e - origin) / stride % rows`, so a row need not be
/// adjacent: in a 2 x 3 x 4 tensor, a stride of 4 and 3 rows divide the middle dimension.
struct RowLayout {
  c10::ScalarType dtype;
  /// Not 0 only inside a loop, for a buffer of which that loop has a different part in each block.
  Sym origin;
  Sym stride;
};
bool same(const RowLayout& a, const RowLayout& b);

/// How a step uses one of its tensors.
struct Touch {
  int buffer;
  bool writes;
  /// Every row of the step uses the whole tensor. If it is written, it is a total that the blocks add to.
  bool is_whole;
  /// Set if each row of the step stays within the same row of the buffer.
  std::optional<RowLayout> layout;
  /// For estimates.
  int64_t bytes;
};

/// Some consecutive rows, and the buffers that hold just those rows of wider ones.
struct RowBlock {
  Sym start, length;
  /// By the wide buffer.
  std::map<int, int> buffers = {};
};

class SlicedStep {
 public:
  /// Nothing, unless the step can follow such a division of a buffer that it uses.
  static std::optional<SlicedStep> along(const Step& step, int buffer, Sym stride, Sym rows);

  const std::vector<Touch>& touches() const { return touches_; }
  /// Its first write.
  const Touch& result() const;
  bool is_call() const { return std::holds_alternative<CallStep>(step_); }
  /// For a call, how many rows of its own tensors make up one of these rows.
  Sym inner_rows() const { return inner_; }

  void set_twin(int twin) {
    std::visit([&](auto& kernel_or_call) { kernel_or_call.twin = twin; }, step_);
  }

  /// Has each block add to totals, where the step sums over its rows. Returns the steps that come before and after all
  /// the blocks.
  struct Brackets {
    std::vector<Step> before, after;
  };
  Brackets start_totals(Procedure& procedure);
  /// Assumes: `start_totals` has been called.
  std::vector<Step> steps_for(const RowBlock& block, Procedure& procedure) const;

 private:
  SlicedStep(Step step, Sym rows) : step_(std::move(step)), rows_(rows) {}
  static std::optional<SlicedStep> along(te::Kernel kernel, int buffer, Sym stride, Sym rows);
  static std::optional<SlicedStep> along(const CallStep& call, int buffer, Sym stride, Sym rows);

  Brackets start_kernel_total(Procedure& procedure);
  Brackets start_call_totals(const Summation& summation, Procedure& procedure);
  void narrow(const RowBlock& block, int& buffer, Sym& offset, Syms& strides, Sym row_stride) const;

  Step step_;
  Sym rows_;
  std::vector<Touch> touches_;
  /// For a kernel: the axis that counts the rows, and the total of its reduction if that axis is reduced.
  size_t kernel_axis_ = 0;
  std::optional<te::Access> total_;
  /// For a call.
  CallAxis call_axis_;
  Sym inner_ = 1;
};

/// The size and stride of each direction in which the step moves through the buffer.
std::vector<std::pair<Sym, Sym>> walks_through(const Step& step, int buffer);

}  // namespace braid
