#pragma once

#include <c10/core/ScalarType.h>

#include <array>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>
#include <vector>

#include "lowering/sym.h"
#include "lowering/tensorexpr/op.h"

/// Tensor expressions: a kernel is a loop nest around a DAG of scalar expressions.
namespace braid::te {

using DType = c10::ScalarType;

/// Expressions have one of five types: Bool, Int, Long, Float and Double. The narrower dtypes exist in memory and
/// as the grid that Op::Narrow rounds or wraps to.
DType compute_type(DType dtype);
bool is_supported(DType dtype);
/// These can only be converted, through Op::FromBits.
inline bool is_readable_float8(DType dtype) { return dtype == DType::Float8_e4m3fn || dtype == DType::Float8_e5m2; }

struct OpTraits {
  std::string_view name, spelling;
  int arity, cost;
};
const OpTraits& traits(Op op);
inline bool is_reduction(Op op) { return op >= Op::ReduceSum; }
inline bool is_scan(Op op) { return op >= Op::ScanSum && op <= Op::ScanPrevious; }
inline bool is_comparison(Op op) { return op >= Op::Eq && op <= Op::Le; }

struct Expr {
  Op op = Op::Constant;
  DType type = DType::Undefined;
  std::array<int, 3> args{-1, -1, -1};
  /// Constant: the value, as the bits of a double if the type is floating. Scalar: a ScalarSource.
  /// Size: an index into Kernel::sizes. Load, Gather and Index: one into Kernel::accesses. Narrow, Bits and FromBits:
  /// the dtype. A reduction or a scan: its Folding. For a codegen, a Scalar's is an entry of the kernel's scalar table.
  int64_t payload = 0;

  c10::ArrayRef<int> operands() const { return {args.data(), static_cast<size_t>(traits(op).arity)}; }
  bool reads_memory() const { return op == Op::Load || op == Op::Gather; }
  bool has_access() const { return reads_memory() || op == Op::Index; }
  bool names_a_dtype() const { return op == Op::Narrow || op == Op::Bits || op == Op::FromBits; }
  /// Whether it carries a value from one index of the reduced axes to the next.
  bool accumulates() const { return is_reduction(op) || is_scan(op); }
  bool folds(Folding how) const { return accumulates() && payload == static_cast<int64_t>(how); }
  double constant_value() const;
  bool operator==(const Expr&) const = default;
};

/// One of the run's scalars, or its reciprocal in double. The host computes that, since most GPUs are slow at doubles.
struct ScalarSource {
  enum class Form : int32_t { AsGiven, ReciprocalOfLong, ReciprocalOfDouble };
  /// What a kernel's scalar table holds for it, in a run with these scalars.
  int64_t entry_from(c10::IntArrayRef scalars) const;

  int32_t index;
  Form form = Form::AsGiven;
};

struct Axis {
  Sym size;
  bool reduced = false;
  /// A *band* is an axis over a few rows, which lets a kernel that reduces rows also sum columns. A store that does not
  /// move along this axis gets the sum of its values along it. A kernel has at most one, and only for a codegen that
  /// `sums_bands`.
  bool is_band = false;
};

/// The element `offset + sum(index[axis] * strides[axis])` of a buffer. Op::Index yields that number itself, and
/// its access has no buffer. Only loads have negative strides.
struct Access {
  int buffer = -1;
  DType dtype = DType::Long;
  Sym offset;
  Syms strides;
  /// For Op::Gather, what its operand is a multiple of, and the most that it can be. Otherwise 0.
  Sym gather_step = 0, gather_reach = 0;

  bool moves_along(size_t axis) const { return !strides[axis].is(0); }
  bool is_gathered() const { return !gather_step.is(0); }
  /// Whether it has some nonzero stride, but no unit stride.
  bool has_no_adjacent_elements() const;
};

bool same(const Access& a, const Access& b);
/// Whether two accesses to one buffer are interleaved and so share no element, as the parts of complex numbers or the
/// coordinates of points are.
bool take_turns(const Access& a, const Access& b);

struct Store {
  int access = 0;
  int value = 0;
  /// One of several stores that fill disjoint parts of a fresh buffer, and so need no order among themselves.
  bool is_piece = false;
};

/// Every load sees memory as it was before the kernel. A store moves along every axis that is not reduced or a band,
/// and along all the reduced axes or none. Expressions come after their operands and are never repeated.
struct Kernel {
  std::vector<Axis> axes;
  std::vector<Access> accesses;
  std::vector<Sym> sizes;
  std::vector<Expr> exprs;
  std::vector<Store> stores;
  /// The trace positions of the ops that it computes, sorted.
  std::vector<int> positions;
  /// As CallStep::twin. Such a kernel is merged with no other, since that could change the order of its sums.
  int twin = 0;

  /// Adds the expression after simplifying it, unless it is there already.
  int add(const Expr& expr);
  int add_access(const Access& access);
  int add_size(Sym size);
  int constant(double value, DType type);
  int integer(int64_t value, DType type);

  bool reduces() const;
  bool scans() const;
  std::optional<int> band_axis() const;
  bool sums_band(const Store& store) const;
  /// False for the axis of a scan, or of a sum that is folded in order.
  bool may_split(size_t axis) const;
  bool is_loaded(int access) const;
  bool is_stored(int access) const;
  bool moves_along_reduced(const Access& access) const;
  Sym count(bool reduced) const;
  int64_t points() const { return count(false).hint() * count(true).hint(); }
  /// The bytes that an access touches, for cost estimates.
  int64_t footprint(const Access& access) const;
  /// Marks what the roots depend on.
  std::vector<bool> reachable(c10::ArrayRef<int> roots) const;
};

/// An existing expression equal to `expr` for all inputs, NaN and -0 included, or a simpler one added for it.
std::optional<int> simplify(Kernel& kernel, const Expr& expr);

/// The op of two operands that a reduction folds with.
Op combiner_of(Op reduction);

/// The value that a reduction starts from.
Expr identity_of(const Expr& reduction);

std::ostream& operator<<(std::ostream& out, const Kernel& kernel);

}  // namespace braid::te
