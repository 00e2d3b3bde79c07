#pragma once

#include <cstdint>

#include "lowering/tensorexpr/op.h"

/// The precompiled loops of the interpreter. Each computes one expression for a whole block of a kernel's points, with
/// the vector library that generated kernels use, and so with their bits.
///
/// They are compiled for each instruction set. So this header has plain data only: the linker could pick a wider
/// instruction set's copy of an inline function for everyone.
namespace braid::tiles {

/// How elements lie in memory. Expressions have the first five. HalfBits is either narrow float, moved as an Int.
/// Only `from_bits` takes the last two.
enum class Element : uint8_t {
  Bool,
  Int,
  Long,
  Float,
  Double,
  Byte,
  Char,
  Short,
  Half,
  BFloat16,
  HalfBits,
  Float8E4M3,
  Float8E5M2
};

/// One expression's values in a block. Each row has whole vectors of the narrowest lanes.
struct Tile {
  char* data;
  /// Each is 0 if the value is the same along that direction. `lane_step` is otherwise 1.
  int64_t row_bytes, lane_step;
};

/// Where an access is at the first point of a block. All are in elements.
struct Place {
  char* base;
  int64_t first, row_stride, lane_stride;
};

/// Some rows of a kernel's points, and some columns along its lane axis.
struct Block {
  /// By expression.
  Tile* tiles;
  /// By access.
  const Place* places;
  char* scratch;
  int64_t rows, width;
};

struct Instruction;
using Loop = void (*)(const Instruction&, const Block&);

struct Instruction {
  Loop run;
  int32_t result, operands[3];
  /// What it loads, counts or stores.
  int32_t access = -1, second_access = -1;
  /// The access to which its result will be stored, if it may write there directly.
  int32_t destination = -1;
  /// Offsets in the block's scratch memory: of its result, and of a reduction's accumulators.
  int32_t home = 0, accumulators = 0;
  bool spans_rows = false, spans_lanes = false;
  /// A load may leave its values where they are.
  bool may_stay_in_memory = false;
  /// The constant that it broadcasts, or a reduction's identity, encoded as in Expr::payload.
  int64_t number = 0;
};

/// The parts of a reduction. `merge` takes accumulators that were copied out of another block's scratch memory.
/// A scan has only the first two, and its `add` gives its values.
struct Reduction {
  Loop start, add, finish;
  void (*merge)(const Instruction&, const Block&, const char* saved);
};

struct WayToReduce {
  te::Folding folding;
  bool is_along_lanes;
  /// CpuSchedule's, on which the order of a wide sum along the lanes depends.
  int lane_bytes;
};

/// Each of the functions finds a loop, or gives null.
struct Loops {
  /// In a vector of floats.
  int64_t lanes;
  /// The type is that of the last operand.
  Loop (*of_op)(te::Op op, Element type);
  Loop (*cast)(Element from, Element to);
  /// For Op::Narrow and Op::Bits.
  Loop (*narrowing)(te::Op op, Element to);
  Loop (*from_bits)(Element of);
  /// For Op::Constant, Op::Load, Op::Gather and Op::Index.
  Loop (*source)(te::Op op, Element type);
  Loop (*store)(Element type);
  /// For two stores of floats or doubles, each with a stride of 2 along the lanes.
  Loop (*store_pair)(Element type);
  Reduction (*reduction)(te::Op op, Element type, const WayToReduce& how);
};

extern const Loops kPortableLoops, kAvx2Loops, kAvx512Loops;

}  // namespace braid::tiles
