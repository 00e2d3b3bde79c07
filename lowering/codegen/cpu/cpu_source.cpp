#include "lowering/codegen/cpu/cpu_source.h"

#include <algorithm>

#include "lowering/codegen/printer.h"

namespace braid {
namespace {

constexpr int64_t kMostLanes = 16;
constexpr int64_t kLargestVectorBytes = 64;

/// The lane axis is cut into tiles. Outside a reduction over rows, a work item is one tile of one row; inside, it is
/// a whole row, whose tiles are the chunks that can be shared out. When the lanes are not reduced, each lane of a
/// tile has its own accumulator, so that a sweep reads whole cache lines.
class CpuWriter {
 public:
  explicit CpuWriter(const te::Kernel& kernel)
      : kernel_(kernel), passes_(kernel), lane_axis_(te::lane_axis_of(kernel)), out_(kernel, lane_axis_, 1) {
    for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
      if (axis != lane_axis_) (kernel.axes[axis].reduced ? reduced_axes_ : outer_axes_).push_back(axis);
    }
    if (lane_axis_ >= 0) length_ = kernel.axes[lane_axis_].size;
    in_rows_ = lane_axis_ >= 0 && kernel.axes[lane_axis_].reduced;
    is_transposing_ =
        !kernel.reduces() && !outer_axes_.empty() && std::ranges::any_of(kernel.accesses, [&](const te::Access& a) {
          return a.strides[lane_axis_].hint() >= kMostLanes && a.strides[outer_axes_.back()].is(1);
        });
    tile_ = is_transposing_ ? 64 : kernel.reduces() && !in_rows_ ? column_tile() : 4096;
    tiles_ = (length_ + (tile_ - 1)) / tile_;
  }

  CpuSource write() {
    CpuSource source;
    source.items = count(outer_axes_) * (in_rows_ ? 1 : tiles_);
    source.points = kernel_.count(false) * kernel_.count(true);
    for (const te::Expr& expr : kernel_.exprs) source.cost += te::traits(expr.op).cost + (expr.reads_memory() ? 2 : 0);
    source.cost += 2 * std::ssize(kernel_.stores);
    chunks_ = count(reduced_axes_) * (in_rows_ ? tiles_ : 1);
    can_split_ = passes_.count == 1 && !chunks_.is(1) && !passes_.reductions(kernel_, 0).empty();
    if (can_split_) {
      source.max_splits = chunks_;
      source.partial_bytes =
          std::ssize(passes_.reductions(kernel_, 0)) * (in_rows_ ? 2 * kLargestVectorBytes : 8 * tile_);
    }
    write_body(source.partial_bytes);
    source.sizes = out_.sizes();
    source.text = header() + out_.text() + "}\n";
    return source;
  }

 private:
  /// Columns that come from beyond the cache are read a page at a time, which the prefetcher can follow.
  int64_t column_tile() const {
    constexpr int64_t kManyRows = 4096;
    const Sym rows = kernel_.count(true);
    return rows.is_constant() && rows.hint() >= kManyRows && length_.is_constant() && length_.hint() > 256 ? 1024 : 256;
  }

  Sym count(const std::vector<int>& axes) const {
    Sym result = 1;
    for (const int axis : axes) result = result * kernel_.axes[axis].size;
    return result;
  }

  /// Vectors wider than a register are slow, so 64-bit values that differ between lanes halve the lanes.
  int lane_bytes() const {
    const std::vector<bool> differs = te::changes_along(kernel_, lane_axis_);
    for (size_t id = 0; id < differs.size(); ++id) {
      if (differs[id] && c10::elementSize(kernel_.exprs[id].type) == 8) return 8;
    }
    return 4;
  }

  std::string header() const {
    std::string text =
        "extern \"C\" void KERNEL(void* const* pointers, const i64* sizes, const i64* scalars, Index begin, Index "
        "end,\n"
        "                       Index split, Index splits, char* partials) {\n";
    text += c10::str("  VECTOR_TYPES(kVectorBytes / ", lane_bytes(), ");\n");
    const std::vector<std::string> types = out_.pointer_types();
    const std::vector<std::string> names = out_.pointer_names();
    for (size_t k = 0; k < types.size(); ++k) {
      text += c10::str("  ", types[k], " const ", names[k], " = (", types[k], ")pointers[", k, "];\n");
    }
    for (size_t k = 0; k < out_.sizes().size(); ++k) text += c10::str("  const Index n", k, " = sizes[", k, "];\n");
    return text;
  }

  /// What a row's last vector does when the row is no multiple of the lanes. Stepping back to end with the row repeats
  /// a few points, which is far cheaper than partial accesses, but wrong for an update in place.
  enum class Tail : uint8_t { None, StepsBack, Partial };

  Tail choose_tail(bool is_flat) const {
    const bool is_in_place =
        std::ranges::any_of(kernel_.stores, [&](const te::Store& s) { return kernel_.is_loaded(s.access); });
    const bool is_whole = length_.is_constant() && length_.hint() % kMostLanes == 0;
    if (is_whole && (is_in_place || !is_flat)) return Tail::None;
    // A guard on a length that changes would compile again at the first short one.
    const bool is_long = length_.is_constant() && length_.hint() >= kMostLanes;
    return !is_in_place && is_long ? Tail::StepsBack : Tail::Partial;
  }

  void write_body(int64_t partial_bytes) {
    // The length of a flat loop is a parameter, so that one kernel serves tensors of every size.
    const bool is_flat = kernel_.axes.size() == 1 && passes_.count <= 1;
    out_.line("const Index length = ", is_flat ? out_.parameter(length_) : out_.size(length_), ", tiles = (length + ",
              tile_ - 1, ") / ", tile_, ";");
    tail_ = choose_tail(is_flat);
    if (kernel_.reduces())
      out_.line("const Index chunks = ", out_.size(count(reduced_axes_)), in_rows_ ? " * tiles;" : ";");
    if (can_split_)
      out_.line("const Index first_chunk = chunks * split / splits, end_chunk = chunks * (split + 1) / splits;");
    std::vector<int> everything = out_.stored_values(false);
    for (const int value : out_.stored_values(true)) everything.push_back(value);
    out_.compute(everything);
    out_.open("for (Index item = begin; item < end; ++item)");
    if (in_rows_) {
      out_.bind_axes(outer_axes_, "item");
    } else if (is_transposing_) {
      // Neighbouring rows of one tile follow each other, and share the cache lines that the gathers bring in.
      const std::string rows = out_.size(kernel_.axes[outer_axes_.back()].size);
      out_.line("const Index row = item / ", rows, " / tiles * ", rows, " + item % ", rows, ";");
      out_.bind_axes(outer_axes_, "row");
      declare_tile(c10::str("item / ", rows));
    } else {
      out_.bind_axes(outer_axes_, "item / tiles");
      declare_tile("item");
    }
    out_.compute(everything);
    if (kernel_.reduces()) out_.line("Index additions = 0;");
    for (int sweep = 0; sweep < passes_.count; ++sweep) write_sweep(sweep, partial_bytes);
    write_outer_stores();
    out_.close();
  }

  void declare_tile(const std::string& flat) {
    out_.line("const Index tile_begin = ", flat, " % tiles * ", tile_, ", tile_end = least(tile_begin + ", tile_,
              ", length);");
  }

  void open_lane_loop() {
    constexpr size_t kShortBody = 8;
    if (kernel_.reduces() && !in_rows_ && kernel_.exprs.size() <= kShortBody && tail_ == Tail::None)
      out_.line("#pragma GCC unroll 4");
    out_.open("for (Index j = tile_begin, slot = 0; j < tile_end; j += kLanes, ++slot)");
    out_.line("const Index lanes = ", tail_ == Tail::Partial ? "least(kLanes, tile_end - j);" : "kLanes;");
    if (lane_axis_ >= 0) out_.bind_axis(lane_axis_, tail_ == Tail::StepsBack ? "least(j, length - kLanes)" : "j");
  }

  /// Whether a plain running sum in each lane would be less accurate than eager's.
  bool is_long_sum(int id, te::DType type) const {
    constexpr int64_t kShortRow = 256;
    constexpr int64_t kShortColumn = 32;
    const Sym terms = kernel_.count(true);
    const bool is_short =
        terms.is_constant() && terms.hint() <= (in_rows_ && reduced_axes_.empty() ? kShortRow : kShortColumn);
    return kernel_.exprs[id].op == te::Op::ReduceSum && kernel_.exprs[id].type == type && !is_short;
  }

  std::string accumulator_type(int id) const { return out_.accumulator_type(id, is_long_sum(id, te::DType::Float)); }

  /// Long sums of doubles have no wider type to go to.
  void write_settling(const std::vector<int>& sums, const std::string& used) {
    if (sums.empty()) return;
    out_.open("if (++additions % ", kAdditionsPerSettling, " == 0) for (Index k = 0; k < ", used, "; ++k)");
    for (const int id : sums) out_.line("settle(a", id, "[k].total, settled", id, "[k]);");
    out_.close();
  }

  std::string accumulator(int id) const { return c10::str('a', id, in_rows_ ? "[0]" : "[slot]"); }

  /// Costly values that this sweep is the first to compute and a later one needs again. They wait on the stack.
  std::vector<int> worth_keeping(int sweep) const {
    constexpr int64_t kLongestKeptRow = 8192;
    constexpr size_t kMostKept = 6;
    constexpr int kCostly = 16;
    std::vector<int> chosen;
    if (!reduced_axes_.empty() || !length_.is_constant() || length_.hint() > kLongestKeptRow) return chosen;
    std::vector<bool> needed_later(kernel_.exprs.size());
    for (int later = sweep + 1; later < passes_.count; ++later) {
      for (const int root : out_.sweep_roots(passes_, later)) needed_later[root] = true;
    }
    std::vector<bool> needed_now(kernel_.exprs.size());
    for (const int root : out_.sweep_roots(passes_, sweep)) needed_now[root] = true;
    for (int id = static_cast<int>(kernel_.exprs.size()); id-- > 0;) {
      if (!passes_.varies[id] || std::ranges::count(kept_, id) > 0) continue;
      const bool keeps = needed_now[id] && needed_later[id] && te::traits(kernel_.exprs[id].op).cost >= kCostly &&
                         kept_.size() + chosen.size() < kMostKept;
      if (keeps) chosen.push_back(id);
      for (const int operand : kernel_.exprs[id].operands()) {
        needed_now[operand] = needed_now[operand] || needed_now[id];
        needed_later[operand] = needed_later[operand] || (needed_later[id] && !keeps);
      }
    }
    return chosen;
  }

  void write_sweep(int sweep, int64_t partial_bytes) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    const std::vector<int> roots = out_.sweep_roots(passes_, sweep);
    const std::string used = in_rows_ ? "1" : "(tile_end - tile_begin + kLanes - 1) / kLanes";
    const std::string slots = in_rows_ ? "1" : c10::str(tile_, " / kLanes");
    std::vector<int> settled_sums;
    for (const int id : reductions) {
      out_.line(accumulator_type(id), " a", id, '[', slots, "];");
      out_.line("for (Index k = 0; k < ", used, "; ++k) a", id, "[k].start(", out_.identity(id), ");");
      if (!is_long_sum(id, te::DType::Double)) continue;
      settled_sums.push_back(id);
      out_.line("Double settled", id, '[', slots, "];");
      out_.line("for (Index k = 0; k < ", used, "; ++k) settled", id, "[k] = Double{};");
    }
    const std::vector<int> to_keep = worth_keeping(sweep);
    for (const int id : to_keep)
      out_.line(kernel_.exprs[id].type, " kept", id, "[(", length_.hint(), " + kLanes - 1) / kLanes];");
    out_.compute(roots);
    out_.open(can_split_ ? "for (Index chunk = first_chunk; chunk < end_chunk && split < splits; ++chunk)"
                         : "for (Index chunk = 0; chunk < chunks; ++chunk)");
    out_.bind_axes(reduced_axes_, in_rows_ ? "chunk / tiles" : "chunk");
    if (in_rows_) declare_tile("chunk");
    out_.compute(roots);
    open_lane_loop();
    for (const int id : kept_) {
      out_.line("const ", kernel_.exprs[id].type, " v", id, " = kept", id, "[j / kLanes];");
      out_.define(id);
    }
    out_.compute(roots);
    for (const int id : to_keep) out_.line("kept", id, "[j / kLanes] = v", id, ";");
    kept_.insert(kept_.end(), to_keep.begin(), to_keep.end());
    for (const int id : reductions) {
      std::string value = c10::str('v', kernel_.exprs[id].args[0]);
      if (in_rows_ && tail_ == Tail::Partial)
        value = c10::str("first_lanes(", value, ", lanes, ", out_.identity(id), ')');
      if (in_rows_ && tail_ == Tail::StepsBack)
        value = c10::str("lanes_from(", value, ", j - i", lane_axis_, ", ", out_.identity(id), ')');
      out_.line(accumulator(id), ".add(", value, ");");
    }
    if (sweep == passes_.count - 1) out_.store(true);
    if (in_rows_) write_settling(settled_sums, used);
    out_.close();
    if (!in_rows_) write_settling(settled_sums, used);
    out_.close();
    for (const int id : settled_sums)
      out_.line("for (Index k = 0; k < ", used, "; ++k) a", id, "[k].add(settled", id, "[k]);");
    if (can_split_) write_exchange(reductions, used, partial_bytes);
    if (in_rows_) finish_reductions(reductions, "all_lanes");
  }

  void write_exchange(const std::vector<int>& reductions, const std::string& used, int64_t partial_bytes) {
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
      offset += partial_bytes / std::ssize(reductions);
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
    if (!in_rows_) {
      open_lane_loop();
      finish_reductions(passes_.reductions(kernel_, 0), "each_lane");
    }
    out_.compute(out_.stored_values(false));
    out_.store(false);
    if (!in_rows_) out_.close();
  }

  const te::Kernel& kernel_;
  te::Passes passes_;
  int lane_axis_;
  Printer out_;
  std::vector<int> outer_axes_, reduced_axes_, kept_;
  Sym length_ = 1, tiles_, chunks_;
  int64_t tile_ = 0;
  bool in_rows_ = false, is_transposing_ = false, can_split_ = false;
  Tail tail_ = Tail::None;
};

}  // namespace

CpuSource print_cpu_source(const te::Kernel& kernel) { return CpuWriter(kernel).write(); }

}  // namespace braid
