#include "lowering/codegen/cpu/cpu_source.h"

#include <algorithm>

#include "lowering/codegen/printer.h"

namespace braid {
namespace {

constexpr int64_t kLargestVectorBytes = 64;

class CpuWriter {
 public:
  CpuWriter(const te::Kernel& kernel, const CpuSchedule& schedule)
      : kernel_(kernel),
        schedule_(schedule),
        passes_(kernel),
        axes_(kernel, schedule.lane_axis),
        out_(kernel, schedule.lane_axis, 1) {}

  CpuSource write() {
    CpuSource source;
    const Sym tiles = (axes_.length + (schedule_.tile - 1)) / schedule_.tile;
    source.items = count(axes_.outer) * (axes_.in_rows ? 1 : tiles);
    source.points = kernel_.count(false) * kernel_.count(true);
    if (schedule_.can_split) {
      source.max_splits = count(axes_.reduced) * (axes_.in_rows ? tiles : 1);
      source.partial_bytes = std::ssize(passes_.reductions(kernel_, 0)) * accumulator_bytes();
    }
    write_body();
    source.sizes = out_.sizes();
    if (schedule_.takes_any_length) source.sizes[0] = axes_.length;
    source.text = header() + out_.text() + "}\n";
    return source;
  }

 private:
  using Tail = CpuSchedule::Tail;

  Sym count(const std::vector<int>& axes) const {
    Sym result = 1;
    for (const int axis : axes) result = result * kernel_.axes[axis].size;
    return result;
  }

  /// Room for the accumulators of one reduction in one work item, even if they are widened to double.
  int64_t accumulator_bytes() const {
    if (axes_.in_rows) return 2 * kLargestVectorBytes;
    return schedule_.tile * static_cast<int64_t>(sizeof(double));
  }

  std::string header() const {
    std::string text =
        "extern \"C\" void KERNEL(void* const* pointers, const i64* sizes, const i64* scalars, Index begin, Index "
        "end,\n"
        "                       Index split, Index splits, char* partials) {\n";
    text += c10::str("  VECTOR_TYPES(kVectorBytes / ", schedule_.lane_bytes, ");\n");
    const std::vector<std::string> types = out_.pointer_types();
    const std::vector<std::string> names = out_.pointer_names();
    for (size_t k = 0; k < types.size(); ++k) {
      text += c10::str("  ", types[k], " const ", names[k], " = (", types[k], ")pointers[", k, "];\n");
    }
    for (size_t k = 0; k < out_.sizes().size(); ++k) text += c10::str("  const Index n", k, " = sizes[", k, "];\n");
    return text;
  }

  void write_body() {
    // A constant gets a parameter that nothing shares, and this is the first.
    const Sym length = axes_.length.hint();
    out_.line("const Index length = ", schedule_.takes_any_length ? out_.parameter(length) : out_.size(axes_.length),
              ", tiles = ",
              schedule_.has_one_tile ? "1" : c10::str("(length + ", schedule_.tile - 1, ") / ", schedule_.tile), ";");
    if (kernel_.reduces())
      out_.line("const Index chunks = ", out_.size(count(axes_.reduced)), axes_.in_rows ? " * tiles;" : ";");
    if (schedule_.can_split)
      out_.line("const Index first_chunk = chunks * split / splits, end_chunk = chunks * (split + 1) / splits;");
    std::vector<int> everything = te::stored_values(kernel_, /*inside_sweep=*/false);
    for (const int value : te::stored_values(kernel_, /*inside_sweep=*/true)) everything.push_back(value);
    out_.compute(everything);
    out_.open("for (Index item = begin; item < end; ++item)");
    if (axes_.in_rows) {
      out_.bind_axes(axes_.outer, "item");
    } else if (schedule_.walks_down_tiles) {
      const std::string rows = out_.size(kernel_.axes[axes_.outer.back()].size);
      out_.line("const Index row = item / ", rows, " / tiles * ", rows, " + item % ", rows, ";");
      out_.bind_axes(axes_.outer, "row");
      declare_tile(c10::str("item / ", rows));
    } else {
      out_.bind_axes(axes_.outer, "item / tiles");
      declare_tile("item");
    }
    out_.compute(everything);
    if (kernel_.reduces()) out_.line("Index additions = 0;");
    for (int sweep = 0; sweep < passes_.count; ++sweep) write_sweep(sweep);
    write_outer_stores();
    out_.close();
  }

  void declare_tile(const std::string& flat) {
    out_.line("const Index tile_begin = ", flat, " % tiles * ", schedule_.tile, ", tile_end = least(tile_begin + ",
              schedule_.tile, ", length);");
  }

  void open_lane_loop() {
    if (schedule_.unrolling > 1) out_.line("#pragma GCC unroll ", schedule_.unrolling);
    out_.open("for (Index j = tile_begin, slot = 0; j < tile_end; j += kLanes, ++slot)");
    out_.line("const Index lanes = ", schedule_.tail == Tail::Partial ? "least(kLanes, tile_end - j);" : "kLanes;");
    if (schedule_.lane_axis >= 0)
      out_.bind_axis(schedule_.lane_axis, schedule_.tail == Tail::StepsBack ? "least(j, length - kLanes)" : "j");
  }

  bool is_long_sum(int id, te::DType type) const {
    return schedule_.has_long_sums && kernel_.exprs[id].op == te::Op::ReduceSum && kernel_.exprs[id].type == type;
  }

  std::string accumulator_type(int id) const { return out_.accumulator_type(id, is_long_sum(id, te::DType::Float)); }

  void write_settling(const std::vector<int>& sums, const std::string& used) {
    if (sums.empty()) return;
    out_.open("if (++additions % ", schedule_.additions_per_settling, " == 0) for (Index k = 0; k < ", used, "; ++k)");
    for (const int id : sums) out_.line("settle(a", id, "[k].total, settled", id, "[k]);");
    out_.close();
  }

  std::string accumulator(int id) const { return c10::str('a', id, axes_.in_rows ? "[0]" : "[slot]"); }

  /// The value with the reduction's identity in each lane that is past the row's end, or has been counted already.
  std::string without_spare_lanes(int id) const {
    const std::string value = c10::str('v', kernel_.exprs[id].args[0]);
    if (!axes_.in_rows || schedule_.tail == Tail::None) return value;
    if (schedule_.tail == Tail::Partial) return c10::str("first_lanes(", value, ", lanes, ", out_.identity(id), ')');
    return c10::str("lanes_from(", value, ", j - i", schedule_.lane_axis, ", ", out_.identity(id), ')');
  }

  void load_values_kept_before(int sweep) {
    for (int earlier = 0; earlier < sweep; ++earlier) {
      for (const int id : schedule_.kept[earlier]) {
        out_.line("const ", kernel_.exprs[id].type, " v", id, " = kept", id, "[j / kLanes];");
        out_.define(id);
      }
    }
  }

  void write_sweep(int sweep) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    const std::vector<int> roots = passes_.roots(kernel_, sweep);
    const std::string used = axes_.in_rows ? "1" : "(tile_end - tile_begin + kLanes - 1) / kLanes";
    const std::string slots = axes_.in_rows ? "1" : c10::str(schedule_.tile, " / kLanes");
    std::vector<int> settled_sums;
    for (const int id : reductions) {
      out_.line(accumulator_type(id), " a", id, '[', slots, "];");
      out_.line("for (Index k = 0; k < ", used, "; ++k) a", id, "[k].start(", out_.identity(id), ");");
      if (!is_long_sum(id, te::DType::Double)) continue;
      settled_sums.push_back(id);
      out_.line("Double settled", id, '[', slots, "];");
      out_.line("for (Index k = 0; k < ", used, "; ++k) settled", id, "[k] = Double{};");
    }
    const std::vector<int>& to_keep = schedule_.kept[sweep];
    for (const int id : to_keep)
      out_.line(kernel_.exprs[id].type, " kept", id, "[(", axes_.length.hint(), " + kLanes - 1) / kLanes];");
    out_.compute(roots);
    out_.open(schedule_.can_split ? "for (Index chunk = first_chunk; chunk < end_chunk && split < splits; ++chunk)"
                                  : "for (Index chunk = 0; chunk < chunks; ++chunk)");
    out_.bind_axes(axes_.reduced, axes_.in_rows ? "chunk / tiles" : "chunk");
    if (axes_.in_rows) declare_tile("chunk");
    out_.compute(roots);
    open_lane_loop();
    load_values_kept_before(sweep);
    out_.compute(roots);
    for (const int id : to_keep) out_.line("kept", id, "[j / kLanes] = v", id, ";");
    for (const int id : reductions) out_.line(accumulator(id), ".add(", without_spare_lanes(id), ");");
    if (sweep == passes_.count - 1) out_.store(true);
    if (axes_.in_rows) write_settling(settled_sums, used);
    out_.close();
    if (!axes_.in_rows) write_settling(settled_sums, used);
    out_.close();
    for (const int id : settled_sums)
      out_.line("for (Index k = 0; k < ", used, "; ++k) a", id, "[k].add(settled", id, "[k]);");
    if (schedule_.can_split) write_exchange(reductions, used);
    if (axes_.in_rows) finish_reductions(reductions, "all_lanes");
  }

  void write_exchange(const std::vector<int>& reductions, const std::string& used) {
    const int64_t partial_bytes = std::ssize(reductions) * accumulator_bytes();
    out_.open("if (splits > 1)");
    int64_t offset = 0;
    for (const int id : reductions) {
      const auto saved = [&](const char* part) {
        return c10::str("((", accumulator_type(id), "*)(partials + (item * splits + ", part, ") * ", partial_bytes,
                        " + ", offset, "))[k]");
      };
      out_.open("for (Index k = 0; k < ", used, "; ++k)");
      out_.line("if (split < splits) ", saved("split"), " = a", id, "[k];");
      out_.line("else for (Index part = 0; part < splits; ++part) a", id, "[k].merge(", saved("part"), ");");
      out_.close();
      offset += accumulator_bytes();
    }
    out_.line("if (split < splits) continue;");
    out_.close();
  }

  void finish_reductions(const std::vector<int>& reductions, const char* method) {
    for (const int id : reductions) {
      out_.line("const ", kernel_.exprs[id].type, " v", id, " = ", accumulator(id), '.', method, "();");
      out_.define(id);
    }
  }

  void write_outer_stores() {
    if (schedule_.tail == Tail::Peeled) return write_peeled_loop();
    if (!axes_.in_rows) {
      open_lane_loop();
      finish_reductions(passes_.reductions(kernel_, 0), "each_lane");
    }
    compute_and_store_outside_sweeps();
    if (!axes_.in_rows) out_.close();
  }

  void compute_and_store_outside_sweeps() {
    out_.compute(te::stored_values(kernel_, /*inside_sweep=*/false));
    out_.store(false);
  }

  void write_peeled_loop() {
    const auto write_block = [&](const char* opening, const char* lanes) {
      out_.open(opening);
      out_.line("const Index lanes = ", lanes, ";");
      out_.bind_axis(schedule_.lane_axis, "j");
      compute_and_store_outside_sweeps();
      out_.close();
    };
    out_.line("Index j = tile_begin;");
    write_block("for (; j + kLanes <= tile_end; j += kLanes)", "kLanes");
    write_block("if (j < tile_end)", "(tile_end - j) % kLanes");
  }

  const te::Kernel& kernel_;
  const CpuSchedule& schedule_;
  te::Passes passes_;
  te::AxisRoles axes_;
  Printer out_;
};

}  // namespace

CpuSource print_cpu_source(const te::Kernel& kernel, const CpuSchedule& schedule) {
  return CpuWriter(kernel, schedule).write();
}

}  // namespace braid
