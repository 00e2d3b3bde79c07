#pragma once

#include <string_view>

#include "lowering/graph.h"
#include "lowering/target_model.h"
#include "lowering/tensorexpr/term.h"

namespace braid::te {

using AxisList = c10::SmallVector<int64_t, 5>;

/// Turns one operation into stages: kernels with a single store. A formula is written over a domain, on whose axes
/// each tensor's dimensions are placed; by default they align at the right, as in broadcasting.
class OpBuilder {
 public:
  /// Temporaries between the stages are appended to `buffers`.
  OpBuilder(const Operation& operation, std::vector<Buffer>& buffers, const TargetModel& target);

  const Operation& operation() const { return operation_; }
  const Numerics& numerics() const { return target_.numerics; }
  const CostModel& costs() const { return target_.costs; }

  /// Arguments are numbered as in the op's schema.
  bool has(size_t argument) const;
  bool is_number(size_t argument) const;
  /// Whether the schema has a tensor there, though the call may have passed a number.
  bool takes_tensor(size_t argument) const;
  const View& view(size_t argument) const {
    return operation_.operands[std::get<TensorRef>(operation_.arguments[argument]).operand].view;
  }
  /// Of a list. A missing element has no buffer.
  std::vector<View> views(size_t argument) const;
  const c10::IValue& constant(size_t argument) const { return std::get<c10::IValue>(operation_.arguments[argument]); }
  bool wants(size_t result) const;
  DType result_dtype() const { return operation_.results[0].dtype; }

  /// Starts a formula. Terms of an earlier one become invalid.
  void set_domain(c10::ArrayRef<Sym> sizes);
  /// Later stages take only this many indices of the axis. Terms stay valid.
  void resize_axis(int64_t axis, Sym size) { scratch_.axes[axis].size = size; }
  AxisList all_axes() const;
  AxisList axes_except(const AxisList& excluded) const;
  Sym count(const AxisList& axes) const;

  /// A tensor or a number, converted to the compute type of `dtype` without rounding to `dtype` itself.
  Term input(size_t argument, DType dtype);
  /// One over a number, taken in double and then converted as by `input`.
  Term reciprocal(size_t argument, DType dtype);
  Term load(const View& view, const AxisList& axes);
  Term load(const View& view) { return load(view, rightmost(view)); }
  /// A dimension whose index is computed.
  struct Lookup {
    int64_t dim;
    Term index;
    bool counts_from_end = false;
  };
  /// The index as a Long, checked against the size of what it indexes.
  Term checked(Term index, Sym limit, bool counts_from_end = false);
  /// As `load`, but `axes` is ignored for the dimensions that are looked up.
  Term gather(View view, const AxisList& axes, c10::ArrayRef<Lookup> lookups);
  Term number(double value, DType dtype) { return {&scratch_, scratch_.constant(value, compute_type(dtype))}; }
  Term size(Sym value, DType dtype) { return widen({&scratch_, scratch_.add_size(value)}, dtype); }
  /// The flat index over the axes, as an Int or a Long.
  Term index(const AxisList& axes, DType type);
  /// The term at index 0 of the given axes.
  Term first(Term term, const AxisList& axes);
  Term reduce(Op op, Term term, const AxisList& axes);
  /// A formula scans along one axis at most, which has more than one index. Only ScanLinear has a second operand.
  Term scan(Op op, c10::ArrayRef<Term> operands, int64_t axis, Folding folding = Folding::InOrder);
  /// Computes a term that changes along `axes` only in a stage of its own, and not again at every point.
  Term keep(Term term, const AxisList& axes) { return through_temporary(term, axes_except(axes), std::nullopt); }

  /// A dense tensor that only this op's stages use.
  View temporary(DType dtype, const Syms& sizes);
  void store(const View& view, Term term, const AxisList& axes, bool is_piece = false);
  /// Does nothing if the result is undefined, unused or empty.
  void output(size_t result, Term term, const AxisList& axes);
  void output(size_t result, Term term) { output(result, term, rightmost(operation_.results[result])); }

  std::vector<Kernel> take_stages() { return std::move(stages_); }

  /// For a choice between formulas whose results may differ in their last bits.
  bool chooses_at_most(Sym size, int64_t bound) const;

 private:
  Folding folding_of(Op reduction, Term term, const AxisList& axes) const;
  bool is_written_out(Term term, const AxisList& axes) const;
  AxisList rightmost(const View& view) const;
  Access access_of(const View& view, const AxisList& axes) const;
  Term through_temporary(Term term, const AxisList& dropped, std::optional<Op> reduction);
  Term pinned(Term term, int64_t axis, int64_t index);
  void add_stage(const Access& destination, Term term, const AxisList& reduced, std::optional<Op> reduction,
                 bool is_piece);

  const Operation& operation_;
  std::vector<Buffer>& buffers_;
  const TargetModel& target_;
  Kernel scratch_;
  std::optional<int64_t> scanned_axis_;
  std::vector<Kernel> stages_;
};

}  // namespace braid::te
