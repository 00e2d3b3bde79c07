#include "lowering/codegen/cpu/cpu_source.h"

#include <c10/util/FunctionRef.h>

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
    source.items = has_patches() ? count(axes_around_patches()) * bands() * tiles
                                 : count(axes_.outer) * (axes_.in_rows ? 1 : tiles);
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

  bool has_patches() const { return !schedule_.patched.empty(); }
  std::vector<int> axes_around_patches() const { return {axes_.outer.begin(), axes_.outer.end() - 1}; }
  Sym bands() const { return (count({axes_.outer.back()}) + (schedule_.patch_rows - 1)) / schedule_.patch_rows; }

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
    text += schedule_.lane_bytes == 1 ? "  BYTE_VECTOR_TYPES;\n"
                                      : c10::str("  VECTOR_TYPES(kVectorBytes / ", schedule_.lane_bytes, ");\n");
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
    if (schedule_.can_split) {
      out_.line(
          "const Index first_chunk = chunks * split / splits, end_chunk = least(chunks * (split + 1) / splits, "
          "chunks);");
    } else if (kernel_.reduces()) {
      out_.line("const Index first_chunk = 0, end_chunk = chunks;");
    }
    std::vector<int> everything = te::stored_values(kernel_, /*inside_sweep=*/false);
    for (const int value : te::stored_values(kernel_, /*inside_sweep=*/true)) everything.push_back(value);
    out_.compute(everything);
    out_.open("for (Index item = begin; item < end; ++item)");
    if (has_patches()) {
      write_patched_item();
    } else {
      out_.bind_axes(axes_.outer, axes_.in_rows ? "item" : "over(item, tiles)");
      if (!axes_.in_rows) declare_tile("item");
      out_.compute(everything);
      if (kernel_.reduces()) out_.line("Index additions = 0;");
      for (int sweep = 0; sweep < passes_.count; ++sweep) write_sweep(sweep);
      write_outer_stores();
    }
    out_.close();
    if (schedule_.streams_stores) out_.line("finish_streaming();");
  }

  /// Items go down the bands before they go on to the next tile, so each continues the runs that the last one moved.
  void write_patched_item() {
    const int down = axes_.outer.back();
    const std::string bands_text = out_.size(bands());
    out_.bind_axes(axes_around_patches(), c10::str("item / ", bands_text, " / tiles"));
    declare_tile(c10::str("item / ", bands_text));
    out_.line("const Index band_begin = item % ", bands_text, " * ", schedule_.patch_rows,
              ", band_end = least(band_begin + ", schedule_.patch_rows, ", ", out_.size(kernel_.axes[down].size), ");");
    // A power of two would put a column of the patch into a few sets of the cache.
    const int64_t width = schedule_.tile + kMostCpuLanes;
    const auto move_patches = [&](bool to_patch) {
      out_.open("");
      out_.bind_axis(down, "band_begin");
      out_.bind_axis(schedule_.lane_axis, "tile_begin");
      for (const int access : schedule_.patched) {
        if (!(to_patch ? kernel_.is_loaded(access) : kernel_.is_stored(access))) continue;
        out_.line("move_patch<", to_patch, ">((Word<sizeof(*p", access, ")>*)(", out_.address(access), "), ",
                  out_.size(kernel_.accesses[access].strides[schedule_.lane_axis]),
                  ", tile_end - tile_begin, band_end - band_begin, patch", access, ", ", width, ");");
      }
      out_.close();
    };
    for (const int access : schedule_.patched) {
      out_.line("alignas(kVectorBytes) Word<sizeof(*p", access, ")> patch", access, '[', schedule_.patch_rows * width,
                "];");
      out_.redirect(access, c10::str("(decltype(p", access, "))patch", access, " + (row - band_begin) * ", width,
                                     " + (j - tile_begin)"));
    }
    for (const te::Store& store : kernel_.stores) {
      if (schedule_.streams_stores && !kernel_.is_loaded(store.access)) out_.stream_past_cache(store.access);
    }
    move_patches(/*to_patch=*/true);
    out_.open("for (Index row = band_begin; row < band_end; ++row)");
    out_.bind_axis(down, "row");
    out_.compute(te::stored_values(kernel_, /*inside_sweep=*/false));
    write_outer_stores();
    out_.close();
    move_patches(/*to_patch=*/false);
  }

  void declare_tile(const std::string& flat) {
    out_.line("const Index tile_begin = (", flat, " - over(", flat, ", tiles) * tiles) * ", schedule_.tile,
              ", tile_end = least(tile_begin + ", schedule_.tile, ", length);");
  }

  void open_lane_loop(const char* first = "tile_begin") {
    out_.open("for (Index j = ", first, ", slot = 0; j < tile_end; j += kLanes, ++slot)");
    out_.line("const Index lanes = ", schedule_.tail == Tail::Partial ? "least(kLanes, tile_end - j);" : "kLanes;");
    if (schedule_.lane_axis >= 0)
      out_.bind_axis(schedule_.lane_axis, schedule_.tail == Tail::StepsBack ? "least(j, length - kLanes)" : "j");
  }

  void write_prefetches() {
    if (schedule_.rows_prefetched == 0) return;
    for (int index = 0; index < std::ssize(kernel_.accesses); ++index) {
      const te::Access& access = kernel_.accesses[index];
      const Sym row_stride = access.strides[(axes_.in_columns ? axes_.reduced : axes_.outer).back()];
      if (access.buffer < 0 || access.is_gathered() || !access.strides[schedule_.lane_axis].is(1) || row_stride.is(0))
        continue;
      // A row's stores are still to come.
      const bool is_due = !has_patches() && !kernel_.is_loaded(index);
      out_.line("__builtin_prefetch(", out_.address(index), " + ",
                out_.size(is_due ? 0 : row_stride * schedule_.rows_prefetched), ");");
    }
  }

  bool is_long_sum(int id, te::DType type) const {
    return schedule_.has_long_sums && kernel_.exprs[id].op == te::Op::ReduceSum && kernel_.exprs[id].type == type;
  }

  std::string accumulator_type(int id) const { return out_.accumulator_type(id, is_long_sum(id, te::DType::Float)); }

  const char* for_each_slot() const {
    return axes_.in_rows ? "for (Index k = 0; k < 1; ++k)"
                         : "for (Index k = 0; k * kLanes < tile_end - tile_begin; ++k)";
  }

  std::vector<int> settled_sums(int sweep) const {
    std::vector<int> sums = passes_.reductions(kernel_, sweep);
    std::erase_if(sums, [&](int id) { return !is_long_sum(id, te::DType::Double); });
    return sums;
  }

  void write_settling(int sweep) {
    if (settled_sums(sweep).empty()) return;
    out_.open("if (++additions % ", schedule_.additions_per_settling, " == 0) ", for_each_slot());
    for (const int id : settled_sums(sweep)) out_.line("settle(a", id, "[k].total, settled", id, "[k]);");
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

  void define_as(int id, const std::string& value) {
    out_.line("const ", kernel_.exprs[id].type, " v", id, " = ", value, ";");
    out_.define(id);
  }

  void write_hoisted_values() {
    if (schedule_.hoisted.empty()) return;
    for (const int id : schedule_.hoisted)
      out_.line(kernel_.exprs[id].type, " hoisted", id, '[', schedule_.tile, " / kLanes];");
    open_lane_loop();
    out_.compute(schedule_.hoisted);
    for (const int id : schedule_.hoisted) out_.line("hoisted", id, "[slot] = v", id, ";");
    out_.close();
  }

  /// All that a sweep does with one vector, but for adding it up.
  void write_vector(int sweep) {
    for (const int id : schedule_.hoisted) define_as(id, c10::str("hoisted", id, "[slot]"));
    for (int earlier = 0; earlier < sweep; ++earlier) {
      for (const int id : schedule_.kept[earlier]) define_as(id, c10::str("kept", id, "[j / kLanes]"));
    }
    if (axes_.in_columns || sweep == std::max(passes_.count - 2, 1)) write_prefetches();
    out_.compute(passes_.roots(kernel_, sweep));
    for (const int id : schedule_.kept[sweep]) out_.line("kept", id, "[j / kLanes] = v", id, ";");
    if (sweep == passes_.count - 1) out_.store(true);
  }

  /// `bind` declares the indices of the bundle's vector number `member`.
  void write_bundle(int sweep, c10::function_ref<void()> bind) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    const int size = schedule_.bundles[sweep];
    for (const int id : reductions) out_.line(kernel_.exprs[id].type, " bundle", id, '[', size, "];");
    out_.line("#pragma GCC unroll ", size);
    out_.open("for (Index member = 0; member < ", size, "; ++member)");
    bind();
    write_vector(sweep);
    for (const int id : reductions) out_.line("bundle", id, "[member] = v", kernel_.exprs[id].args[0], ";");
    out_.close();
    for (const int id : reductions) {
      out_.line(accumulator(id), ".add(fold_bundle<fold_", te::traits(kernel_.exprs[id].op).spelling, ", ", size,
                ">(bundle", id, "));");
    }
  }

  /// Declares `chunk`, and leaves it at the first row that no bundle has taken.
  void write_bundles_of_rows(int sweep) {
    out_.line("Index chunk = first_chunk;");
    const int size = schedule_.bundles[sweep];
    if (axes_.in_rows || size == 1) return;
    out_.open("for (; chunk + ", size, " <= end_chunk; chunk += ", size, ')');
    open_lane_loop();
    write_bundle(sweep, [&] { out_.bind_axes(axes_.reduced, "(chunk + member)"); });
    out_.close();
    write_settling(sweep);
    out_.close();
  }

  /// Declares `start`, and leaves it at the first vector of the tile that no bundle has taken.
  void write_bundles_in_row(int sweep) {
    out_.line("Index start = tile_begin;");
    const int size = schedule_.bundles[sweep];
    if (!axes_.in_rows || size == 1) return;
    out_.open("for (; start + ", size, " * kLanes <= tile_end; start += ", size, " * kLanes)");
    write_bundle(sweep, [&] {
      out_.line("const Index j = start + member * kLanes, lanes = kLanes;");
      out_.bind_axis(schedule_.lane_axis, "j");
    });
    write_settling(sweep);
    out_.close();
  }

  void declare_accumulators(int sweep) {
    const std::string slots = axes_.in_rows ? "1" : c10::str(schedule_.tile, " / kLanes");
    for (const int id : passes_.reductions(kernel_, sweep)) {
      out_.line(accumulator_type(id), " a", id, '[', slots, "];");
      out_.line(for_each_slot(), " a", id, "[k].start(", out_.identity(id), ");");
    }
    for (const int id : settled_sums(sweep)) {
      out_.line("Double settled", id, '[', slots, "];");
      out_.line(for_each_slot(), " settled", id, "[k] = Double{};");
    }
  }

  void write_sweep(int sweep) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    const std::vector<int> roots = passes_.roots(kernel_, sweep);
    declare_accumulators(sweep);
    for (const int id : schedule_.kept[sweep])
      out_.line(kernel_.exprs[id].type, " kept", id, "[(", schedule_.kept_length, " + kLanes - 1) / kLanes];");
    out_.compute(roots);
    write_hoisted_values();
    out_.open("");
    write_bundles_of_rows(sweep);
    out_.open("for (; chunk < end_chunk; ++chunk)");
    out_.bind_axes(axes_.reduced, axes_.in_rows ? "over(chunk, tiles)" : "chunk");
    if (axes_.in_rows) declare_tile("chunk");
    out_.compute(roots);
    write_bundles_in_row(sweep);
    open_lane_loop("start");
    write_vector(sweep);
    for (const int id : reductions) out_.line(accumulator(id), ".add(", without_spare_lanes(id), ");");
    if (axes_.in_rows) write_settling(sweep);
    out_.close();
    if (!axes_.in_rows) write_settling(sweep);
    out_.close();
    out_.close();
    for (const int id : settled_sums(sweep)) out_.line(for_each_slot(), " a", id, "[k].add(settled", id, "[k]);");
    if (schedule_.can_split) write_exchange(reductions);
    if (axes_.in_rows) finish_reductions(reductions, "all_lanes");
  }

  void write_exchange(const std::vector<int>& reductions) {
    const int64_t partial_bytes = std::ssize(reductions) * accumulator_bytes();
    out_.open("if (splits > 1)");
    int64_t offset = 0;
    for (const int id : reductions) {
      const auto saved = [&](const char* part) {
        return c10::str("((", accumulator_type(id), "*)(partials + (item * splits + ", part, ") * ", partial_bytes,
                        " + ", offset, "))[k]");
      };
      out_.open(for_each_slot());
      out_.line("if (split < splits) ", saved("split"), " = a", id, "[k];");
      out_.line("else for (Index part = 0; part < splits; ++part) a", id, "[k].merge(", saved("part"), ");");
      out_.close();
      offset += accumulator_bytes();
    }
    out_.line("if (split < splits) continue;");
    out_.close();
  }

  void finish_reductions(const std::vector<int>& reductions, const char* method) {
    for (const int id : reductions) define_as(id, c10::str(accumulator(id), '.', method, "()"));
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
    if (has_patches()) write_prefetches();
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
