#include "lowering/codegen/cuda/cuda_source.h"

#include "lowering/codegen/printer.h"

namespace braid {
namespace {

class CudaWriter {
 public:
  CudaWriter(const te::Kernel& kernel, const CudaSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        lanes_(schedule.lanes),
        passes_(kernel),
        axes_(kernel, lanes_.axis),
        units_(kernel, schedule),
        out_(kernel, lanes_.axis, static_cast<int>(lanes_.step)) {
    for (const int access : lanes_.unaligned) out_.move_lane_by_lane(access);
  }

  CudaSource write() {
    CudaSource source;
    source.threads = schedule_.outer_threads * schedule_.inner_threads;
    source.has_barriers = kernel_.reduces();
    source.blocks = ceil_div(units_.outer, schedule_.outer_threads);
    if (schedule_.can_split) {
      source.max_splits = ceil_div(units_.inner, schedule_.inner_threads * schedule_.units_per_split);
      source.partial_bytes = kSlotBytes * schedule_.outer_threads * slots_per_group();
    }
    write_body();
    source.sizes = out_.sizes();
    source.body = header(source.parameter_types) + out_.text() + "}\n";
    return source;
  }

 private:
  /// A partial result of any type takes one slot.
  static constexpr int64_t kSlotBytes = sizeof(int64_t);

  int64_t saved_lanes() const { return axes_.in_rows ? 1 : lanes_.count; }
  int64_t slots_per_group() const { return saved_lanes() * std::ssize(passes_.reductions(kernel_, 0)); }

  std::string header(std::vector<std::string>& types) const {
    types = out_.pointer_types();
    std::vector<std::string> names = out_.pointer_names();
    const auto add = [&](const char* type, const std::string& name) {
      types.emplace_back(type);
      names.push_back(name);
    };
    for (size_t k = 0; k < out_.sizes().size(); ++k) add("i64", c10::str("size", k));
    add("const i64*", "scalars");
    add("unsigned*", "counters");
    add("i64*", "partials");
    std::string text = "INLINE void BODY(const Place place";
    for (size_t k = 0; k < types.size(); ++k) {
      const bool is_private = types[k].ends_with('*') && k + 2 < types.size();
      text += c10::str(", ", types[k], is_private ? " __restrict__ " : " ", names[k]);
    }
    text += c10::str(") {\n  VECTOR_TYPES(", lanes_.count, ");\n  typedef unsigned",
                     schedule_.has_wide_indices ? " long long" : "", " Index;\n");
    for (size_t k = 0; k < out_.sizes().size(); ++k) text += c10::str("  const Index n", k, " = size", k, ";\n");
    return text;
  }

  /// Declares the indices of the axes of one kind from a unit's number.
  void bind_unit(const std::vector<int>& axes, const std::string& unit, bool has_lanes) {
    if (!has_lanes || lanes_.axis < 0) return out_.bind_axes(axes, unit);
    if (schedule_.patch.axis >= 0) return bind_in_patch(axes);
    const std::string along = axes.empty() ? unit : c10::str('(', unit, " % ", out_.size(units_.along_lanes), ')');
    if (!axes.empty()) out_.bind_axes(axes, c10::str(unit, " / ", out_.size(units_.along_lanes)));
    bind_lanes(along);
  }

  /// From the fastest digit: the units of a patch's row, its rows, the patches across and down, and the other axes.
  void bind_in_patch(std::vector<int> axes) {
    const auto& [axis, rows, units] = schedule_.patch;
    const std::string across = out_.size(units_.along_lanes / units), down = out_.size(units_.along_patches / rows);
    out_.line("const Index patch = unit / ", rows * units, ", along = patch % ", across, " * ", units, " + unit % ",
              units, ";");
    out_.bind_axis(axis, c10::str("patch / ", across, " % ", down, " * ", rows, " + unit / ", units, " % ", rows));
    std::erase(axes, axis);
    out_.bind_axes(axes, c10::str("patch / ", across, " / ", down));
    bind_lanes("along");
    out_.line("if (i", axis, " >= ", out_.size(kernel_.axes[axis].size), " || i", lanes_.axis, " >= ", row_length(),
              ") return;");
  }

  std::string row_length() {
    const Sym size = kernel_.axes[lanes_.axis].size;
    return kernel_.axes.size() == 1 ? out_.parameter(size) : out_.size(size);
  }

  /// From the unit's number in its row. Assumes: the other axes on which its alignment depends are bound.
  void bind_lanes(const std::string& along) {
    const int64_t count = lanes_.count, step = lanes_.step;
    if (step == 1 && lanes_.peeled_for < 0) {
      out_.bind_axis(lanes_.axis, c10::str(along, " * ", count));
      return out_.line("constexpr int lanes = ", count, ";");
    }
    std::string most = std::to_string(count);
    if (step == 1) {
      out_.line("const Index head = (0 - (", row_start(kernel_.accesses[lanes_.peeled_for]), ")) % ", count, ";");
      out_.bind_axis(lanes_.axis, c10::str(along, " == 0 ? 0 : head + (", along, " - 1) * ", count));
      most = c10::str('(', along, " == 0 ? head : ", count, ')');
    } else {
      out_.bind_axis(lanes_.axis, c10::str(along, " / ", step, " * ", step * count, " + ", along, " % ", step));
    }
    const std::string length = row_length();
    out_.line("const Index left = (", length, " + ", step - 1, " - i", lanes_.axis, ") / ", step, ";");
    out_.line("const int lanes = i", lanes_.axis, " >= ", length, " ? 0 : left < ", most, " ? left : ", most, ";");
  }

  /// The element of its buffer at which a row starts, up to a multiple of the lanes.
  std::string row_start(const te::Access& access) {
    std::string sum = c10::str("(Index)", out_.parameter(access.offset));
    for (int axis = 0; axis < std::ssize(kernel_.axes); ++axis) {
      const Sym stride = access.strides[axis];
      if (axis == lanes_.axis || is_constant_multiple(stride, lanes_.count)) continue;
      sum += c10::str(" + i", axis, " * ", out_.size(stride));
    }
    return sum;
  }

  void write_body() {
    const auto digit = [&](int64_t threads, bool adjacent, int64_t other) {
      return adjacent ? c10::str("threadIdx.x % ", threads) : c10::str("threadIdx.x / ", other);
    };
    out_.line("const Index group = ", digit(schedule_.outer_threads, !axes_.in_rows, schedule_.inner_threads),
              ", member = ", digit(schedule_.inner_threads, axes_.in_rows, schedule_.outer_threads), ";");
    out_.line("const Index wanted = (Index)place.block * ", schedule_.outer_threads, " + group;");
    out_.line("const bool active = wanted < ", out_.parameter(units_.outer), ";");
    // In a reduction, spare threads must still reach the barriers.
    out_.line(kernel_.reduces() ? "const Index unit = active ? wanted : 0;"
                                : "if (!active) return;\n  const Index unit = wanted;");
    bind_unit(axes_.outer, "unit", !axes_.in_rows);
    for (int sweep = 0; sweep < passes_.count; ++sweep) write_sweep(sweep);
    const std::vector<int> values = te::stored_values(kernel_, /*inside_sweep=*/false);
    // A sweep that reduces nothing ends without a barrier, and other threads may not have read what is stored here.
    if (passes_.count > 0 && !values.empty() && passes_.reductions(kernel_, passes_.count - 1).empty())
      out_.line("__syncthreads();");
    out_.open("if (active && member == 0)");
    out_.compute(values);
    out_.store(false);
    out_.close();
  }

  std::vector<int> float_sums(std::vector<int> reductions) const {
    std::erase_if(reductions, [&](int id) {
      return kernel_.exprs[id].op != te::Op::ReduceSum || !c10::isFloatingType(kernel_.exprs[id].type);
    });
    return reductions;
  }

  /// Declares `step`, the number of each inner unit that this thread takes. With `in_rounds` it opens two loops, so
  /// that settling sums puts no branch between the loads of the unrolled one.
  void open_sweep_loop(bool in_rounds) {
    if (schedule_.unrolls_whole_sweeps) {
      out_.line("#pragma unroll");
      out_.open("for (Index trip = 0; trip < ", ceil_div(units_.inner, schedule_.inner_threads).hint(), "; ++trip)");
      out_.line("const Index step = member + trip * ", schedule_.inner_threads, ";");
      // Reductions of whole tensors differ only in length, so those of an optimizer's gradients can share a launch.
      out_.line("if (step >= ", units_.outer.is(1) ? out_.parameter(units_.inner) : out_.size(units_.inner),
                ") break;");
      return;
    }
    std::string first = "member";
    std::string stride = std::to_string(schedule_.inner_threads);
    if (schedule_.can_split) {
      first += " + place.split * " + stride;
      stride += " * place.splits";
    }
    std::string end = out_.parameter(units_.inner);
    if (in_rounds) {
      const std::string round = c10::str(schedule_.additions_per_settling, " * ", stride);
      out_.line("#pragma unroll 1");
      out_.open("for (Index first = ", first, "; first < ", end, "; first += ", round, ')');
      out_.line("const Index end = ", end, " - first < ", round, " ? ", end, " : first + ", round, ";");
      std::tie(first, end) = std::pair("first", "end");
    }
    out_.line("#pragma unroll ", schedule_.sweep_unrolling);
    out_.open("for (Index step = ", first, "; step < ", end, "; step += ", stride, ')');
  }

  void write_sweep(int sweep) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    const std::vector<int> roots = passes_.roots(kernel_, sweep);
    for (const int id : reductions) out_.line(out_.accumulator_type(id), " a", id, '{', out_.identity(id), "};");
    out_.compute(roots);
    const std::vector<int> settled_sums = schedule_.has_long_sums ? float_sums(reductions) : std::vector<int>();
    for (const int id : settled_sums) out_.line(kernel_.exprs[id].type, " settled", id, "{};");
    open_sweep_loop(/*in_rounds=*/!settled_sums.empty());
    bind_unit(axes_.reduced, "step", axes_.in_rows);
    out_.compute(roots);
    for (const int id : reductions) {
      const std::string value = c10::str('v', kernel_.exprs[id].args[0]);
      out_.line('a', id, ".add(",
                axes_.in_rows ? c10::str("first_lanes(", value, ", lanes, ", out_.identity(id), ')') : value, ");");
    }
    if (sweep == passes_.count - 1) {
      out_.open("if (active)");
      out_.store(true);
      out_.close();
    }
    out_.close();
    for (const int id : settled_sums) out_.line("settle(a", id, ".total, settled", id, ");");
    if (!settled_sums.empty()) out_.close();
    for (const int id : settled_sums) out_.line('a', id, ".add(settled", id, ");");
    fold_threads(reductions);
    if (schedule_.can_split) write_exchange(reductions);
    for (const int id : reductions) {
      out_.line("const ", kernel_.exprs[id].type, " v", id, " = a", id, ".total;");
      out_.define(id);
    }
  }

  void fold_threads(const std::vector<int>& reductions) {
    const int64_t group_bits = (schedule_.inner_threads - 1) * (axes_.in_rows ? 1 : schedule_.outer_threads);
    for (const int id : reductions) {
      out_.line('a', id, axes_.in_rows ? ".fold_all_lanes<" : ".fold_each_lane<",
                schedule_.outer_threads * schedule_.inner_threads, ", ", group_bits, ">();");
    }
  }

  /// Each block saves its result; the last to finish folds them all, in a fixed order.
  void write_exchange(const std::vector<int>& reductions) {
    const auto slots = [&](const char* part, size_t k) {
      return c10::str("partials + (", part, " * place.blocks + place.block) * ",
                      schedule_.outer_threads * slots_per_group(), " + ", k * schedule_.outer_threads * saved_lanes(),
                      ", group");
    };
    out_.open("if (place.splits > 1)");
    for (size_t k = 0; k < reductions.size(); ++k) {
      out_.line("if (member == 0) a", reductions[k], ".save<", saved_lanes(), ">(", slots("place.split", k), ");");
    }
    out_.line("if (!finishes_last(counters, place)) return;");
    for (const int id : reductions) out_.line('a', id, ".total = ", out_.identity(id), ";");
    out_.line("#pragma unroll ", schedule_.merge_unrolling);
    out_.open("for (Index part = member; part < place.splits; part += ", schedule_.inner_threads, ")");
    for (size_t k = 0; k < reductions.size(); ++k) {
      out_.line('a', reductions[k], ".merge<", saved_lanes(), ">(", slots("part", k), ", ",
                out_.identity(reductions[k]), ");");
    }
    out_.close();
    fold_threads(reductions);
    out_.close();
  }

  const te::Kernel& kernel_;
  const CudaSchedule& schedule_;
  const CudaSchedule::Lanes& lanes_;
  te::Passes passes_;
  te::AxisRoles axes_;
  CudaUnits units_;
  Printer out_;
};

}  // namespace

CudaSource print_cuda_source(const te::Kernel& kernel, const CudaSchedule& schedule) {
  return CudaWriter(kernel, schedule).write();
}

}  // namespace braid
