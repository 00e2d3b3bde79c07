#pragma once

#include <c10/util/FunctionRef.h>

#include "lowering/loops/nest.h"

namespace braid::loops {

/// Makes a nest from the outside in. It knows which values and axes each block has, and so computes each expression in
/// the outermost one that can.
class Builder {
 public:
  using Body = c10::function_ref<void()>;

  Builder(const te::Kernel& kernel, int lane_axis, int lane_step);

  Index given(std::string name);
  void route(int access, Route how) { nest_.routes.insert_or_assign(access, std::move(how)); }
  template <class Simple>
  void add(Simple statement) {
    scopes_.back().block.push_back({std::move(statement)});
  }

  /// These two return the variable.
  Index let(std::string name, Index value);
  Index bind_axis(int axis, Index value);
  /// Binds the axes, outermost first, from an index that counts through them all.
  void bind_axes(const std::vector<int>& axes, Index flat);
  static Index index_of(int axis);

  void loop(Loop header, c10::function_ref<void(const Index& counter)> body);
  void when(Index condition, Body body);

  /// Computes whatever the roots need that can be computed here, which hoists it out of the loops that follow.
  /// Scans advance only where the slot of their totals is given, which must be once for each vector of a sweep.
  void compute(const std::vector<int>& roots, const std::optional<Index>& slot_of_scans = std::nullopt);
  /// All but those that sum a band.
  void store(bool inside_sweep, bool in_pairs = false);
  void fetch(int value, Index slot);
  void finish(int reduction, Accumulate::Action how, Index slot);

  /// It is verified if BRAID_VERIFY is set.
  Nest take() &&;

 private:
  struct Scope {
    std::vector<bool> is_defined, is_bound;
    Block block = {};
  };

  Block block_of(Body body);

  const te::Kernel& kernel_;
  Nest nest_;
  std::vector<Scope> scopes_;
};

}  // namespace braid::loops
