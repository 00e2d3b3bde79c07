#include "lowering/codegen/cpu/tile_program.h"

#include <ATen/ceil_div.h>

#include <algorithm>
#include <numeric>

#include "lowering/cores.h"

namespace braid::tiles {
namespace {

using te::DType;
using te::Op;

/// The values of a block take at most this much, and fewer where they stay in memory. On a Zen 3, blocks that fit the
/// first-level cache were up to a third slower: starting a loop costs more than the second-level cache does.
constexpr int64_t kBlockBytes = 80 << 10;
/// A smaller block spends more time between its loops than in them, and a larger one gains nothing.
constexpr int64_t kFewestBlockPoints = 128, kMostBlockPoints = 4096;
/// Where an access is adjacent along the rows, so many use each cache line of floats whole.
constexpr int64_t kTransposedRows = 16;
/// A scan's state has a vector of doubles and a flag, and a row has at least one vector of points.
constexpr int64_t kMostBytesOfAScannedLane = 2 * sizeof(double);

Element element_of(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return Element::Bool;
    case DType::Byte:
      return Element::Byte;
    case DType::Char:
      return Element::Char;
    case DType::Short:
      return Element::Short;
    case DType::Int:
      return Element::Int;
    case DType::Long:
      return Element::Long;
    case DType::Half:
      return Element::Half;
    case DType::BFloat16:
      return Element::BFloat16;
    case DType::Float8_e4m3fn:
      return Element::Float8E4M3;
    case DType::Float8_e5m2:
      return Element::Float8E5M2;
    case DType::Float:
      return Element::Float;
    default:
      return Element::Double;
  }
}

Element element_in_memory(const te::Access& access, DType type) {
  return type == te::compute_type(access.dtype) ? element_of(access.dtype) : Element::HalfBits;
}

int64_t bytes_of_a_lane(DType type) { return std::max<int64_t>(c10::elementSize(type), sizeof(float)); }

bool is_leaf(const te::Expr& expr) { return expr.op == Op::Constant || expr.op == Op::Scalar || expr.op == Op::Size; }

/// Gives out parts of a block's scratch memory by number. Their sizes wait for the size of the block.
class Homes {
 public:
  int take(int64_t bytes_of_a_point) {
    const auto is_fit = [&](const Home& home) { return home.is_free && home.bytes_of_a_point == bytes_of_a_point; };
    auto found = std::ranges::find_if(homes_, is_fit);
    if (found == homes_.end()) found = homes_.insert(found, {bytes_of_a_point});
    found->is_free = false;
    return static_cast<int>(found - homes_.begin());
  }
  /// For a value that is the same at all points.
  int take_one_vector() { return take(0); }
  void give_back(int home) { homes_[home].is_free = true; }

  int64_t bytes_of_a_point() const {
    return std::transform_reduce(homes_.begin(), homes_.end(), int64_t{0}, std::plus(),
                                 std::mem_fn(&Home::bytes_of_a_point));
  }
  /// Where each starts, and last where they end. A line between them keeps them in different sets of the cache.
  std::vector<int64_t> offsets(int64_t points) const {
    std::vector<int64_t> found{0};
    for (const Home& home : homes_) {
      const int64_t bytes = std::max<int64_t>(home.bytes_of_a_point * points, kMostCpuLanes * sizeof(double));
      found.push_back(found.back() + bytes + kCacheLineBytes);
    }
    return found;
  }

 private:
  struct Home {
    int64_t bytes_of_a_point;
    bool is_free = false;
  };
  std::vector<Home> homes_;
};

class ProgramWriter {
 public:
  ProgramWriter(const te::Kernel& kernel, const CpuSchedule& schedule, Program& program)
      : kernel_(kernel),
        schedule_(schedule),
        program_(program),
        passes_(kernel),
        spans_rows_(te::changes_along(kernel, program.row_axis)),
        spans_lanes_(te::changes_along(kernel, program.lane_axis)),
        is_uniform_(kernel.exprs.size()),
        accumulators_(kernel.exprs.size()) {
    for (size_t id = 0; id < kernel.exprs.size(); ++id) {
      const te::Expr& expr = kernel.exprs[id];
      is_uniform_[id] = !expr.has_access() && !expr.accumulates() &&
                        std::ranges::all_of(expr.operands(), [&](int operand) -> bool { return is_uniform_[operand]; });
    }
    for (const te::Store& store : kernel.stores) stored_.push_back(value_to_store(store));
  }

  void write() {
    const std::vector<bool> is_needed = kernel_.reachable(stored_);
    program_.between_sweeps.resize(passes_.count + 1);
    for (int id = 0; id < std::ssize(is_needed); ++id) {
      if (!is_needed[id] || !is_uniform_[id]) continue;
      Instruction instruction = instruction_for(id);
      instruction.home = homes_.take_one_vector();
      (is_leaf(kernel_.exprs[id]) ? program_.leaves : program_.uniform.instructions).push_back(instruction);
    }
    for (int sweeps_done = 0; sweeps_done <= passes_.count; ++sweeps_done) {
      add_between_sweeps(sweeps_done, is_needed);
      if (sweeps_done < passes_.count) add_sweep(sweeps_done);
    }
    size_blocks();
  }

 private:
  /// Skips a last rounding to the stored dtype, since the store rounds anyway.
  int value_to_store(const te::Store& store) const {
    const te::Expr& value = kernel_.exprs[store.value];
    const bool rounds_twice =
        value.op == Op::Narrow && static_cast<DType>(value.payload) == kernel_.accesses[store.access].dtype;
    return rounds_twice ? value.args[0] : store.value;
  }

  bool is_in_sweep(const te::Store& store) const { return kernel_.moves_along_reduced(kernel_.accesses[store.access]); }
  bool moves_along(int access, int axis) const { return axis >= 0 && kernel_.accesses[access].moves_along(axis); }
  bool is_written(int buffer) const {
    return std::ranges::any_of(kernel_.stores,
                               [&](const te::Store& store) { return kernel_.accesses[store.access].buffer == buffer; });
  }

  Loop loop_for(const te::Expr& expr) const {
    if (is_leaf(expr)) return loops().source(Op::Constant, element_of(expr.type));
    if (te::is_scan(expr.op)) return parts_of(expr).add;
    if (expr.op == Op::Index) return loops().source(expr.op, element_of(expr.type));
    if (expr.reads_memory())
      return loops().source(expr.op, element_in_memory(kernel_.accesses[expr.payload], expr.type));
    if (expr.op == Op::FromBits) return loops().from_bits(element_of(static_cast<DType>(expr.payload)));
    if (expr.op == Op::Narrow || expr.op == Op::Bits)
      return loops().narrowing(expr.op, element_of(static_cast<DType>(expr.payload)));
    const Element operand = element_of(kernel_.exprs[expr.operands().back()].type);
    return expr.op == Op::Cast ? loops().cast(operand, element_of(expr.type)) : loops().of_op(expr.op, operand);
  }

  Instruction shaped_like(int id, Loop run) const {
    const te::Expr& expr = kernel_.exprs[id];
    TORCH_INTERNAL_ASSERT(run != nullptr, "no loop for ", te::traits(expr.op).name, " of ", expr.type);
    return {.run = run,
            .result = id,
            .operands = {expr.args[0], expr.args[1], expr.args[2]},
            .spans_rows = spans_rows_[id],
            .spans_lanes = spans_lanes_[id]};
  }

  Instruction instruction_for(int id) const {
    const te::Expr& expr = kernel_.exprs[id];
    Instruction instruction = shaped_like(id, loop_for(expr));
    instruction.accumulators = accumulators_[id];
    if (expr.has_access()) instruction.access = static_cast<int32_t>(expr.payload);
    // One store could overwrite what the next has yet to copy.
    instruction.may_stay_in_memory = expr.op == Op::Load && spans_lanes_[id] &&
                                     !(std::ranges::count(stored_, id) > 0 && is_written(buffer_read_by(id)));
    return instruction;
  }

  int buffer_read_by(int id) const {
    return kernel_.exprs[id].reads_memory() ? kernel_.accesses[kernel_.exprs[id].payload].buffer : -1;
  }

  Reduction parts_of(int id) const { return parts_of(kernel_.exprs[id]); }
  Reduction parts_of(const te::Expr& expr) const {
    return loops().reduction(expr.op, element_of(expr.type),
                             {static_cast<te::Folding>(expr.payload), program_.axes.in_rows, schedule_.lane_bytes});
  }

  Instruction part_of(int reduction, Loop run) const {
    Instruction instruction = shaped_like(reduction, run);
    instruction.accumulators = accumulators_[reduction];
    if (te::is_reduction(kernel_.exprs[reduction].op))
      instruction.number = te::identity_of(kernel_.exprs[reduction]).payload;
    return instruction;
  }

  void add_between_sweeps(int sweeps_done, const std::vector<bool>& is_needed) {
    Stage& stage = program_.between_sweeps[sweeps_done];
    for (int id = 0; id < std::ssize(is_needed); ++id) {
      if (!is_needed[id] || is_uniform_[id] || passes_.varies[id] || passes_.ready[id] != sweeps_done) continue;
      stage.instructions.push_back(te::is_reduction(kernel_.exprs[id].op) ? part_of(id, parts_of(id).finish)
                                                                          : instruction_for(id));
    }
    const size_t values = stage.instructions.size();
    const bool is_last = sweeps_done == passes_.count;
    if (is_last) add_stores(stage, values, /*in_sweep=*/false);
    give_homes(stage, values, /*outlast_it=*/!is_last);
    for (const int id : passes_.reductions(kernel_, sweeps_done)) {
      // Along the lanes, a row has one accumulator and at least one vector of points.
      accumulators_[id] = homes_.take(program_.axes.in_rows ? sizeof(double) : kMostAccumulatorBytesOfALane);
      stage.instructions.push_back(part_of(id, parts_of(id).start));
      if (sweeps_done == 0) program_.exchanged.push_back({stage.instructions.back(), parts_of(id).merge});
    }
    for (const int id : is_last ? std::vector<int>() : passes_.scans(kernel_, sweeps_done)) {
      accumulators_[id] = homes_.take(kMostBytesOfAScannedLane);
      stage.instructions.push_back(part_of(id, parts_of(id).start));
    }
  }

  void add_sweep(int sweep) {
    Stage& stage = program_.sweeps.emplace_back();
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    std::vector<bool> is_needed(kernel_.exprs.size());
    for (const int id : reductions) is_needed[kernel_.exprs[id].args[0]] = true;
    for (size_t k = 0; sweep == passes_.count - 1 && k < stored_.size(); ++k)
      is_needed[stored_[k]] = is_needed[stored_[k]] || is_in_sweep(kernel_.stores[k]);
    for (size_t id = is_needed.size(); id-- > 0;) {
      is_needed[id] = is_needed[id] && passes_.varies[id];
      for (const int operand : kernel_.exprs[id].operands()) is_needed[operand] = is_needed[operand] || is_needed[id];
    }
    for (int id = 0; id < std::ssize(is_needed); ++id) {
      if (is_needed[id]) stage.instructions.push_back(instruction_for(id));
    }
    const size_t values = stage.instructions.size();
    for (const int id : reductions) stage.instructions.push_back(part_of(id, parts_of(id).add));
    if (sweep == passes_.count - 1) add_stores(stage, values, /*in_sweep=*/true);
    give_homes(stage, values, /*outlast_it=*/false);
  }

  /// Whether the instruction at this place may put its result straight into the access: it has its shape and type, and
  /// no later instruction needs what was there.
  bool may_write_at_once(const Stage& stage, size_t place, int access) const {
    const Instruction& maker = stage.instructions[place];
    const te::Expr& expr = kernel_.exprs[maker.result];
    const te::Access& destination = kernel_.accesses[access];
    if (expr.type != destination.dtype || expr.type == DType::Bool || maker.destination >= 0 || !maker.spans_lanes ||
        maker.spans_rows != moves_along(access, program_.row_axis))
      return false;
    const auto is_from_buffer = [&](int id) { return id >= 0 && buffer_read_by(id) == destination.buffer; };
    for (size_t later = place + 1; later < stage.instructions.size(); ++later) {
      const Instruction& reader = stage.instructions[later];
      if (is_from_buffer(reader.result) || std::ranges::any_of(reader.operands, is_from_buffer)) return false;
    }
    return true;
  }

  /// The first `values` instructions of the stage make tiles.
  void add_stores(Stage& stage, size_t values, bool in_sweep) {
    for (size_t k = 0; k < stored_.size(); ++k) {
      if (is_in_sweep(kernel_.stores[k]) != in_sweep) continue;
      const int access = kernel_.stores[k].access;
      Instruction store{
          .run = loops().store(element_in_memory(kernel_.accesses[access], kernel_.exprs[stored_[k]].type)),
          .result = -1,
          .operands = {stored_[k], -1, -1},
          .access = access,
          .spans_rows = moves_along(access, program_.row_axis),
          .spans_lanes = moves_along(access, program_.lane_axis)};
      if (te::may_interleave_with_next(kernel_, k, program_.lane_axis)) {
        store.run = loops().store_pair(element_of(kernel_.accesses[access].dtype));
        store.operands[1] = stored_[++k];
        store.second_access = kernel_.stores[k].access;
        stage.instructions.push_back(store);
        continue;
      }
      const auto made = std::ranges::find(stage.instructions, stored_[k], &Instruction::result);
      const size_t place = made - stage.instructions.begin();
      if (place < values && may_write_at_once(stage, place, access)) made->destination = store.destination = access;
      stage.instructions.push_back(store);
    }
  }

  /// The first `values` instructions of the stage produce tiles. Each gets a *home* in scratch memory, which is reused
  /// after its last reader.
  void give_homes(Stage& stage, size_t values, bool outlast_it) {
    std::vector<size_t> last_reader(kernel_.exprs.size());
    for (size_t place = 0; place < stage.instructions.size(); ++place) {
      const Instruction& instruction = stage.instructions[place];
      for (const int operand : instruction.operands) {
        if (operand >= 0) last_reader[operand] = place;
      }
      for (const int access : {instruction.access, instruction.second_access}) {
        if (access >= 0) stage.accesses.push_back(access);
      }
    }
    std::vector<int> home_of(kernel_.exprs.size(), -1);
    for (size_t place = 0; place < stage.instructions.size(); ++place) {
      Instruction& instruction = stage.instructions[place];
      if (place < values)
        home_of[instruction.result] = instruction.home =
            homes_.take(bytes_of_a_lane(kernel_.exprs[instruction.result].type));
      for (const int operand : instruction.operands) {
        if (!outlast_it && operand >= 0 && home_of[operand] >= 0 && last_reader[operand] == place)
          homes_.give_back(std::exchange(home_of[operand], -1));
      }
    }
    if (!outlast_it) program_.loops_per_point += std::ssize(stage.instructions);
  }

  bool transposes() const {
    return program_.row_axis >= 0 && std::ranges::any_of(kernel_.accesses, [&](const te::Access& access) {
             const Sym across = access.strides[program_.lane_axis];
             return access.buffer >= 0 && access.strides[program_.row_axis].is(1) && !across.is(0) && !across.is(1);
           });
  }

  /// Turns the numbers of homes into offsets.
  void size_blocks() {
    const int64_t fitting = kBlockBytes / std::max<int64_t>(homes_.bytes_of_a_point(), 1);
    const int64_t fewest = transposes() ? kTransposedRows * kMostCpuLanes : kFewestBlockPoints;
    program_.block_points = std::clamp(fitting / fewest * fewest, fewest, kMostBlockPoints);
    program_.block_width = program_.block_points / (transposes() ? kTransposedRows : 1);
    const std::vector<int64_t> offsets = homes_.offsets(program_.block_points);
    program_.scratch_bytes = offsets.back();
    const auto settle = [&](Instruction& instruction) {
      instruction.home = static_cast<int32_t>(offsets[instruction.home]);
      instruction.accumulators = static_cast<int32_t>(offsets[instruction.accumulators]);
    };
    std::ranges::for_each(program_.leaves, settle);
    std::ranges::for_each(program_.uniform.instructions, settle);
    for (std::vector<Stage>* stages : {&program_.between_sweeps, &program_.sweeps}) {
      for (Stage& stage : *stages) std::ranges::for_each(stage.instructions, settle);
    }
    for (Program::Accumulators& accumulators : program_.exchanged) settle(accumulators.instruction);
  }

  const te::Kernel& kernel_;
  const CpuSchedule& schedule_;
  Program& program_;
  const te::Passes passes_;
  /// By expression.
  const std::vector<bool> spans_rows_, spans_lanes_;
  std::vector<bool> is_uniform_;
  std::vector<int> accumulators_;
  /// By store.
  std::vector<int> stored_;
  Homes homes_;
};

}  // namespace

const Loops& loops() {
  if (instruction_set() == InstructionSet::Avx512) return kAvx512Loops;
  return instruction_set() == InstructionSet::Avx2 ? kAvx2Loops : kPortableLoops;
}

Program::Program(const te::Kernel& kernel, const CpuSchedule& schedule)
    : axes(kernel, schedule.lane_axis), lane_axis(schedule.lane_axis) {
  const std::vector<int>& around_lanes = axes.in_columns ? axes.reduced : axes.outer;
  if (!around_lanes.empty()) row_axis = around_lanes.back();
  ProgramWriter(kernel, schedule, *this).write();
}

}  // namespace braid::tiles
