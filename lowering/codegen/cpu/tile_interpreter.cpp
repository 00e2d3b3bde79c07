#include "lowering/codegen/cpu/tile_interpreter.h"

#include <ATen/ceil_div.h>

#include <climits>
#include <cstring>

#include "lowering/cores.h"

namespace braid::tiles {
namespace {

/// A block whose rows end with a part of a vector must copy what it loads and stores. Beyond this many vectors, that
/// end gets a block of its own.
constexpr int64_t kMostVectorsCopied = 4;

/// One thread's run of a program.
class Walker {
 public:
  Walker(const te::Kernel& kernel, const CpuSchedule& schedule, const Program& program, const Launch& launch,
         char* scratch)
      : kernel_(kernel), schedule_(schedule), program_(program), axis_count_(kernel.axes.size()) {
    tiles_.resize_for_overwrite(kernel.exprs.size());
    block_ = {tiles_.data(), nullptr, scratch, 1, 1};
    for (const te::Axis& axis : kernel.axes) sizes_.push_back(axis.size.in(launch.values));
    indices_.resize(axis_count_);
    length_ = program.lane_axis >= 0 ? sizes_[program.lane_axis] : 1;
    locate_accesses(launch);
    for (Instruction leaf : program.leaves) {
      const te::Expr& expr = kernel.exprs[leaf.result];
      leaf.number = expr.payload;
      if (expr.op == te::Op::Scalar) leaf.number = launch.scalars[expr.payload];
      if (expr.op == te::Op::Size) leaf.number = kernel.sizes[expr.payload].in(launch.values);
      leaf.run(leaf, block_);
    }
    execute(program.uniform, 1, 1);
  }

  /// The rows count through the outer axes.
  void run_pointwise(int64_t first_row, int64_t end_row, int64_t first_column, int64_t end_column) {
    for_each_band(program_.axes.outer, first_row, end_row, rows_beside(end_column - first_column), [&](int64_t rows) {
      for_each_strip(first_column, end_column,
                     [&](int64_t width) { execute(program_.between_sweeps[0], rows, width); });
    });
  }

  void run(const Interpreter::Items& items) {
    const int64_t tiles = at::ceil_div(length_, schedule_.tile);
    if (program_.axes.in_rows) return reduce_rows(items, tiles);
    if (!program_.axes.in_columns && schedule_.patched.empty() && tiles == 1)
      return run_pointwise(items.begin, items.end, 0, length_);
    const int64_t height = schedule_.patched.empty() ? 1 : sizes_[program_.row_axis];
    const int64_t bands = schedule_.patched.empty() ? 1 : at::ceil_div(height, schedule_.patch_rows);
    for (int64_t item = items.begin; item < items.end; ++item) {
      const int64_t around = item / bands / tiles, first = item / bands % tiles * schedule_.tile;
      const int64_t end = std::min(first + schedule_.tile, length_), band = item % bands * schedule_.patch_rows;
      if (program_.axes.in_columns) {
        bind(program_.axes.outer, around);
        reduce_columns(items, item, first, end);
      } else {
        run_pointwise(around * height + band, around * height + std::min(band + schedule_.patch_rows, height), first,
                      end);
      }
    }
  }

 private:
  void locate_accesses(const Launch& launch) {
    const auto* pointer = launch.pointers.begin();
    for (const te::Access& access : kernel_.accesses) {
      const size_t first = strides_.size();
      for (const Sym& stride : access.strides) strides_.push_back(stride.in(launch.values));
      const auto stride_along = [&](int axis) { return axis >= 0 ? strides_[first + axis] : 0; };
      offsets_.push_back(access.buffer >= 0 ? 0 : access.offset.in(launch.values));
      places_.push_back({access.buffer >= 0 ? static_cast<char*>(*pointer++) : nullptr, 0,
                         stride_along(program_.row_axis), stride_along(program_.lane_axis)});
    }
    block_.places = places_.data();
  }

  /// On the block that starts at the bound indices.
  void execute(const Stage& stage, int64_t rows, int64_t width) {
    for (const int access : stage.accesses) {
      int64_t first = offsets_[access];
      for (size_t axis = 0; axis < axis_count_; ++axis) first += indices_[axis] * strides_[access * axis_count_ + axis];
      places_[access].first = first;
    }
    block_.rows = rows;
    block_.width = width;
    for (const Instruction& instruction : stage.instructions) instruction.run(instruction, block_);
  }

  /// From an index that counts through all these axes.
  void bind(const std::vector<int>& axes, int64_t flat) {
    for (size_t k = axes.size(); k-- > 1; flat /= sizes_[axes[k]]) indices_[axes[k]] = flat % sizes_[axes[k]];
    if (!axes.empty()) indices_[axes[0]] = flat;
  }

  int64_t rows_beside(int64_t columns) const {
    return program_.block_points / std::clamp(at::round_up(columns, lanes_), lanes_, program_.block_width);
  }

  /// Binds the first row of each band of up to so many along the last of the axes, and calls `body(rows)`.
  template <class Body>
  void for_each_band(const std::vector<int>& axes, int64_t first, int64_t end, int64_t most_rows, const Body& body) {
    for (int64_t rows = 0; first < end; first += rows) {
      bind(axes, first);
      rows = std::min(end - first, most_rows);
      if (axes.size() > 1) rows = std::min(rows, sizes_[axes.back()] - indices_[axes.back()]);
      body(rows);
    }
  }

  /// Binds the first column of each strip along the lanes, and calls `body(width)`.
  template <class Body>
  void for_each_strip(int64_t first, int64_t end, const Body& body) {
    for (int64_t width = 0; first < end; first += width) {
      width = std::min(end - first, program_.block_width);
      if (width > kMostVectorsCopied * lanes_) width &= -lanes_;
      if (program_.lane_axis >= 0) indices_[program_.lane_axis] = first;
      body(width);
    }
  }

  struct Chunks {
    int64_t first, end;
  };
  /// The part of so many chunks that this split sweeps.
  Chunks chunks_of(const Interpreter::Items& items, int64_t in_a_row) const {
    int64_t chunks = in_a_row;
    for (const int axis : program_.axes.reduced) chunks *= sizes_[axis];
    return {chunks * items.split / items.splits, std::min(chunks * (items.split + 1) / items.splits, chunks)};
  }

  /// Saves the block's accumulators or merges those of all splits, and returns whether they are now complete.
  bool exchange(const Interpreter::Items& items, int64_t item, int64_t offset, int64_t bytes) {
    const int64_t reductions = std::ssize(program_.exchanged);
    for (int64_t k = 0; items.splits > 1 && k < reductions; ++k) {
      const auto& [instruction, merge] = program_.exchanged[k];
      const auto saved = [&](int64_t part) {
        return items.partials + ((item * items.splits + part) * reductions + k) * items.accumulator_bytes + offset;
      };
      if (items.split < items.splits) {
        std::memcpy(saved(items.split), block_.scratch + instruction.accumulators, bytes);
      } else {
        for (int64_t part = 0; part < items.splits; ++part) merge(instruction, block_, saved(part));
      }
    }
    return items.splits == 1 || items.split == items.splits;
  }

  void reduce_rows(const Interpreter::Items& items, int64_t tiles) {
    const Chunks chunks = chunks_of(items, tiles);
    const int64_t most_rows = items.splits > 1 ? 1 : rows_beside(length_);
    int64_t item = items.begin;
    for_each_band(program_.axes.outer, items.begin, items.end, most_rows, [&](int64_t rows) {
      for (size_t sweep = 0; sweep < program_.sweeps.size(); ++sweep) {
        execute(program_.between_sweeps[sweep], rows, 1);
        for (int64_t chunk = chunks.first; chunk < chunks.end; ++chunk) {
          bind(program_.axes.reduced, chunk / tiles);
          const int64_t first = chunk % tiles * schedule_.tile;
          for_each_strip(first, std::min(first + schedule_.tile, length_),
                         [&](int64_t width) { execute(program_.sweeps[sweep], rows, width); });
        }
      }
      if (exchange(items, std::exchange(item, item + rows), 0, items.accumulator_bytes))
        execute(program_.between_sweeps.back(), rows, 1);
    });
  }

  void reduce_columns(const Interpreter::Items& items, int64_t item, int64_t first, int64_t end) {
    const Chunks chunks = chunks_of(items, 1);
    for_each_strip(first, end, [&](int64_t width) {
      for (size_t sweep = 0; sweep < program_.sweeps.size(); ++sweep) {
        execute(program_.between_sweeps[sweep], 1, width);
        for_each_band(program_.axes.reduced, chunks.first, chunks.end, rows_beside(width),
                      [&](int64_t rows) { execute(program_.sweeps[sweep], rows, width); });
      }
      const int64_t offset = (indices_[program_.lane_axis] - first) * kMostAccumulatorBytesOfALane;
      if (exchange(items, item, offset, at::round_up(width, lanes_) * kMostAccumulatorBytesOfALane))
        execute(program_.between_sweeps.back(), 1, width);
    });
  }

  const te::Kernel& kernel_;
  const CpuSchedule& schedule_;
  const Program& program_;
  const int64_t lanes_ = loops().lanes;
  const size_t axis_count_;
  int64_t length_;
  /// By axis.
  c10::SmallVector<int64_t, 8> sizes_, indices_;
  /// By access, and the strides then by axis.
  c10::SmallVector<int64_t, 40> offsets_;
  c10::SmallVector<int64_t, 128> strides_;
  c10::SmallVector<Place, 40> places_;
  c10::SmallVector<Tile, 256> tiles_;
  Block block_;
};

}  // namespace

// The scratch memory is on the stack, since a kernel that has begun must not fail.

void Interpreter::run(const Launch& launch, const Items& items) const {
  void* const scratch = __builtin_alloca_with_align(program_.scratch_bytes, kCacheLineBytes * CHAR_BIT);
  Walker(kernel_, schedule_, program_, launch, static_cast<char*>(scratch)).run(items);
}

void Interpreter::run(const Launch& launch, const Part& part) const {
  void* const scratch = __builtin_alloca_with_align(program_.scratch_bytes, kCacheLineBytes * CHAR_BIT);
  Walker(kernel_, schedule_, program_, launch, static_cast<char*>(scratch))
      .run_pointwise(part.first_row, part.first_row + part.rows, part.first_column, part.first_column + part.columns);
}

}  // namespace braid::tiles
