#include "lowering/codegen/cuda/cuda_source.h"

#include <algorithm>
#include <bit>

#include "lowering/codegen/printer.h"
#include "lowering/tensorexpr/rewrite.h"

namespace braid {
namespace {

constexpr int64_t kWarp = 32;
/// Below this many points a kernel is bound by latency, and one element for each thread is fastest.
constexpr int64_t kSmallKernel = 1 << 14;

int64_t power_of_two_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(n))); }
Sym ceil_div(Sym a, int64_t b) { return (a + (b - 1)) / b; }

/// A unit is the lanes of one thread. They are adjacent where sizes and alignment allow 128-bit accesses; otherwise
/// they lie a warp apart, so that each access still coalesces.
struct Lanes {
  int axis = -1;
  int64_t count = 1, step = 1;
  Sym units = 1;
};

bool can_pack(const te::Kernel& kernel, int axis, int64_t count) {
  // A flip's strides are negative, and so are their remainders.
  const auto aligned = [&](Sym elements) {
    const Sym rest = elements % count;
    return decide_at_most(rest * rest, 0);
  };
  return aligned(kernel.axes[axis].size) && std::ranges::all_of(kernel.accesses, [&](const te::Access& access) {
           if (access.buffer < 0 || !access.strides[axis].is(1)) return true;
           for (int other = 0; other < std::ssize(kernel.axes); ++other) {
             if (other != axis && !aligned(access.strides[other])) return false;
           }
           return aligned(access.offset) && aligned(access.gather_step);
         });
}

Lanes choose_lanes(const te::Kernel& kernel, int axis) {
  if (axis < 0) return {};
  const Sym length = kernel.axes[axis].size;
  if (decide_at_most(kernel.count(false) * kernel.count(true), kSmallKernel)) return {axis, 1, 1, length};
  int64_t narrowest = 4;
  for (const te::Access& access : kernel.accesses) {
    if (access.strides[axis].is(1))
      narrowest = std::min(narrowest, static_cast<int64_t>(c10::elementSize(access.dtype)));
  }
  const bool is_heavy = kernel.accesses.size() > 16 || kernel.points() < 1 << 18;
  for (int64_t count = narrowest < 4 && !is_heavy ? 8 : 4; count >= 4; count /= 2) {
    if (can_pack(kernel, axis, count)) return {axis, count, 1, length / count};
  }
  if (decide_at_most(length, 16 * kWarp)) return {axis, 1, 1, length};
  return {axis, 4, kWarp, ceil_div(length, 4 * kWarp) * kWarp};
}

/// Where some accesses are adjacent along the last axis and others along the one before, gives each warp a patch of
/// both, so that all of them use whole memory sectors.
te::Kernel tile_transpose(te::Kernel kernel) {
  constexpr int64_t kPatchWidth = 16;
  const size_t rank = kernel.axes.size();
  if (rank < 2 || kernel.reduces() || kernel.points() < 1 << 18) return kernel;
  const size_t across = rank - 1;
  const size_t down = rank - 2;
  const bool transposes = std::ranges::any_of(kernel.accesses, [&](const te::Access& access) {
    return access.buffer >= 0 && access.strides[down].is(1) && access.strides[across].hint() >= kPatchWidth;
  });
  if (!transposes || !divides(kPatchWidth, kernel.axes[across].size)) return kernel;
  for (const int64_t height : {32, 16, 8}) {
    if (!divides(height, kernel.axes[down].size)) continue;
    te::split_axis(kernel, down, height);
    te::split_axis(kernel, across, kPatchWidth);
    const auto put_patch_last = [&](auto& items) { std::rotate(items.end() - 4, items.end() - 2, items.end()); };
    put_patch_last(kernel.axes);
    for (te::Access& access : kernel.accesses) put_patch_last(access.strides);
    break;
  }
  return kernel;
}

/// Whether unsigned 32-bit integers hold every index, and every size that the kernel is given.
bool fits_32_bits(const te::Kernel& kernel, const std::vector<Sym>& parameters) {
  Sym largest = kernel.count(false) * kernel.count(true);
  bool fits = decide_at_most(largest, 1 << 30);
  for (const Sym& size : parameters) fits = fits && at_most(0, size) && decide_at_most(size, INT32_MAX);
  for (const te::Access& access : kernel.accesses) {
    Sym reach = 0;
    for (size_t axis = 0; axis < kernel.axes.size(); ++axis) {
      reach = reach + access.strides[axis] * kernel.axes[axis].size;
      fits = fits && at_most(0, access.strides[axis]);  // only a 64-bit unsigned index wraps as a pointer does
    }
    fits = fits && decide_at_most(reach, INT32_MAX);
  }
  return fits;
}

/// A block is `outer_threads_` groups of `inner_threads_`; a group sweeps the reduced axes of one outer unit.
/// Whichever of the two runs along the lane axis has the adjacent thread numbers.
class CudaWriter {
 public:
  explicit CudaWriter(const te::Kernel& kernel)
      : kernel_(kernel),
        passes_(kernel),
        lanes_(choose_lanes(kernel, te::lane_axis_of(kernel))),
        out_(kernel, lanes_.axis, static_cast<int>(lanes_.step)),
        in_rows_(lanes_.axis >= 0 && kernel.axes[lanes_.axis].reduced) {
    for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
      const bool reduced = kernel.axes[axis].reduced;
      if (axis != lanes_.axis) (reduced ? reduced_axes_ : outer_axes_).push_back(axis);
      Sym& units = reduced ? inner_units_ : outer_units_;
      units = units * (axis == lanes_.axis ? lanes_.units : kernel.axes[axis].size);
    }
    shape_block();
  }

  CudaSource write() {
    CudaSource source;
    source.threads = outer_threads_ * inner_threads_;
    source.has_barriers = kernel_.reduces();
    source.blocks = ceil_div(outer_units_, outer_threads_);
    if (can_split_) {
      source.max_splits = ceil_div(inner_units_, inner_threads_ * kUnitsPerSplit);
      source.partial_bytes = 8 * outer_threads_ * slots_per_group();
    }
    write_body();
    source.sizes = out_.sizes();
    source.body = header(source.parameter_types) + out_.text() + "}\n";
    return source;
  }

 private:
  static constexpr int64_t kUnitsPerSplit = 4;
  static constexpr int64_t kBusyThreads = 1 << 17;

  void shape_block() {
    constexpr int64_t kBlock = 256;
    constexpr int64_t kLargestBlock = 512;
    if (!kernel_.reduces()) {
      outer_threads_ = decide_at_most(outer_units_, kSmallKernel * 4) ? kBlock / 2 : kBlock;
      return;
    }
    // Sizes that change are rounded up a little, so that the schedule has few variants.
    const auto bucket = [](Sym size, int64_t limit) {
      if (size.is_constant()) return std::min(power_of_two_above(size.hint()), limit);
      int64_t bound = 128;
      while (bound < limit && !decide_at_most(size, bound)) bound *= 8;
      return std::min(bound, limit);
    };
    const int64_t inner = bucket(inner_units_, 1 << 16);
    const int64_t outer = bucket(outer_units_, 1 << 16);
    if (in_rows_) {
      // A thread takes about four units, or fewer while the GPU would otherwise be idle.
      const int64_t share = outer * inner >= 4 * kBusyThreads ? 4 : 1;
      inner_threads_ = std::clamp(inner / share, std::min(inner, kWarp),
                                  outer * kBlock >= kBusyThreads && inner < 1 << 13 ? kBlock : kLargestBlock);
      outer_threads_ = std::max<int64_t>(kBlock / 2 / inner_threads_, 1);
    } else {
      outer_threads_ = std::min(outer, inner * outer <= kBusyThreads ? kWarp / 4 : kWarp);
      inner_threads_ = outer >= 1 << 16 && inner <= 128 ? 1 : std::min(inner, kBlock / outer_threads_);
      outer_threads_ = std::max(outer_threads_, kBlock / inner_threads_);
    }
    can_split_ = passes_.count == 1 && !passes_.reductions(kernel_, 0).empty() &&
                 inner > inner_threads_ * kUnitsPerSplit * 2 && outer * inner_threads_ < kBusyThreads;
    // One block reads all the partial results of its columns, so narrow and deep blocks leave it the least to do.
    if (can_split_ && !in_rows_ && inner >= 1 << 10) {
      if (lanes_.count > 1 && lanes_.step == 1) outer_threads_ = std::min(outer_threads_, kWarp / 4);
      inner_threads_ = kLargestBlock / outer_threads_;
    }
  }

  int64_t saved_lanes() const { return in_rows_ ? 1 : lanes_.count; }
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
                     fits_32_bits(kernel_, out_.sizes()) ? "" : " long long", " Index;\n");
    for (size_t k = 0; k < out_.sizes().size(); ++k) text += c10::str("  const Index n", k, " = size", k, ";\n");
    return text;
  }

  /// Declares the indices of the axes of one kind from a unit's number.
  void bind_unit(const std::vector<int>& axes, const std::string& unit, bool has_lanes) {
    if (!has_lanes || lanes_.axis < 0) return out_.bind_axes(axes, unit);
    const std::string along = axes.empty() ? unit : c10::str('(', unit, " % ", out_.size(lanes_.units), ')');
    if (!axes.empty()) out_.bind_axes(axes, c10::str(unit, " / ", out_.size(lanes_.units)));
    if (lanes_.step == 1) {
      out_.bind_axis(lanes_.axis, c10::str(along, " * ", lanes_.count));
      out_.line("constexpr int lanes = ", lanes_.count, ";");
      return;
    }
    const Sym size = kernel_.axes[lanes_.axis].size;
    const std::string length = kernel_.axes.size() == 1 ? out_.parameter(size) : out_.size(size);
    out_.bind_axis(lanes_.axis, c10::str(along, " / 32 * ", kWarp * lanes_.count, " + ", along, " % 32"));
    out_.line("const Index left = (", length, " + 31 - i", lanes_.axis, ") / 32;");
    out_.line("const int lanes = i", lanes_.axis, " >= ", length, " ? 0 : left < ", lanes_.count,
              " ? left : ", lanes_.count, ";");
  }

  void write_body() {
    const auto digit = [&](int64_t threads, bool adjacent, int64_t other) {
      return adjacent ? c10::str("threadIdx.x % ", threads) : c10::str("threadIdx.x / ", other);
    };
    out_.line("const Index group = ", digit(outer_threads_, !in_rows_, inner_threads_),
              ", member = ", digit(inner_threads_, in_rows_, outer_threads_), ";");
    out_.line("const Index wanted = (Index)place.block * ", outer_threads_, " + group;");
    out_.line("const bool active = wanted < ", out_.parameter(outer_units_), ";");
    // In a reduction, spare threads must still reach the barriers.
    out_.line(kernel_.reduces() ? "const Index unit = active ? wanted : 0;"
                                : "if (!active) return;\n  const Index unit = wanted;");
    bind_unit(outer_axes_, "unit", !in_rows_);
    for (int sweep = 0; sweep < passes_.count; ++sweep) write_sweep(sweep);
    const std::vector<int> values = out_.stored_values(false);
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

  void write_sweep(int sweep) {
    const std::vector<int> reductions = passes_.reductions(kernel_, sweep);
    const std::vector<int> roots = out_.sweep_roots(passes_, sweep);
    for (const int id : reductions) out_.line(out_.accumulator_type(id), " a", id, '{', out_.identity(id), "};");
    out_.compute(roots);
    const int64_t trips = (inner_units_.hint() + inner_threads_ - 1) / inner_threads_;
    const bool is_short = inner_units_.is_constant() && trips <= 8 && !can_split_;
    const std::vector<int> settled_sums =
        inner_units_.is_constant() && trips <= kAdditionsPerSettling ? std::vector<int>() : float_sums(reductions);
    for (const int id : settled_sums) out_.line(kernel_.exprs[id].type, " settled", id, "{};");
    if (!settled_sums.empty()) out_.line("unsigned additions", sweep, " = 0;");
    if (is_short) {
      // Unrolled whole, the sweeps share their loads and keep a row in registers.
      out_.line("#pragma unroll");
      out_.open("for (Index trip = 0; trip < ", trips, "; ++trip)");
      out_.line("const Index step = member + trip * ", inner_threads_, ";");
      // Reductions of whole tensors differ only in length, so those of an optimizer's gradients can share a launch.
      out_.line("if (step >= ", outer_units_.is(1) ? out_.parameter(inner_units_) : out_.size(inner_units_),
                ") break;");
    } else {
      out_.line("#pragma unroll ", kernel_.exprs.size() * lanes_.count <= 160   ? 4
                                   : kernel_.exprs.size() * lanes_.count <= 400 ? 2
                                                                                : 1);
      out_.open("for (Index step = member", can_split_ ? c10::str(" + place.split * ", inner_threads_) : "",
                "; step < ", out_.parameter(inner_units_), "; step += ", inner_threads_,
                can_split_ ? " * place.splits)" : ")");
    }
    bind_unit(reduced_axes_, "step", in_rows_);
    out_.compute(roots);
    for (const int id : reductions) {
      const std::string value = c10::str('v', kernel_.exprs[id].args[0]);
      out_.line('a', id, ".add(",
                in_rows_ ? c10::str("first_lanes(", value, ", lanes, ", out_.identity(id), ')') : value, ");");
    }
    if (sweep == passes_.count - 1) {
      out_.open("if (active)");
      out_.store(true);
      out_.close();
    }
    if (!settled_sums.empty()) {
      out_.open("if (++additions", sweep, " % ", kAdditionsPerSettling, " == 0)");
      for (const int id : settled_sums) out_.line("settle(a", id, ".total, settled", id, ");");
      out_.close();
    }
    out_.close();
    for (const int id : settled_sums) out_.line('a', id, ".add(settled", id, ");");
    fold_threads(reductions);
    if (can_split_) write_exchange(reductions);
    for (const int id : reductions) {
      out_.line("const ", kernel_.exprs[id].type, " v", id, " = a", id, ".total;");
      out_.define(id);
    }
  }

  void fold_threads(const std::vector<int>& reductions) {
    const int64_t group_bits = (inner_threads_ - 1) * (in_rows_ ? 1 : outer_threads_);
    for (const int id : reductions) {
      out_.line('a', id, in_rows_ ? ".fold_all_lanes<" : ".fold_each_lane<", outer_threads_ * inner_threads_, ", ",
                group_bits, ">();");
    }
  }

  /// Each block saves its result; the last to finish folds them all, in a fixed order.
  void write_exchange(const std::vector<int>& reductions) {
    const auto slots = [&](const char* part, size_t k) {
      return c10::str("partials + (", part, " * place.blocks + place.block) * ", outer_threads_ * slots_per_group(),
                      " + ", k * outer_threads_ * saved_lanes(), ", group");
    };
    out_.open("if (place.splits > 1)");
    for (size_t k = 0; k < reductions.size(); ++k) {
      out_.line("if (member == 0) a", reductions[k], ".save<", saved_lanes(), ">(", slots("place.split", k), ");");
    }
    out_.line("if (!finishes_last(counters, place)) return;");
    for (const int id : reductions) out_.line('a', id, ".total = ", out_.identity(id), ";");
    out_.line("#pragma unroll 4");
    out_.open("for (Index part = member; part < place.splits; part += ", inner_threads_, ")");
    for (size_t k = 0; k < reductions.size(); ++k) {
      out_.line('a', reductions[k], ".merge<", saved_lanes(), ">(", slots("part", k), ", ",
                out_.identity(reductions[k]), ");");
    }
    out_.close();
    fold_threads(reductions);
    out_.close();
  }

  const te::Kernel& kernel_;
  te::Passes passes_;
  Lanes lanes_;
  Printer out_;
  bool in_rows_, can_split_ = false;
  std::vector<int> outer_axes_, reduced_axes_;
  Sym outer_units_ = 1, inner_units_ = 1;
  int64_t outer_threads_ = 1, inner_threads_ = 1;
};

}  // namespace

te::Kernel prepare_for_cuda(const te::Kernel& kernel) {
  return tile_transpose(
      te::move_as_bits(te::expand_intrinsics(kernel, {te::Op::Sigmoid}), {c10::kHalf, c10::kBFloat16}));
}

CudaSource print_cuda_source(const te::Kernel& kernel) { return CudaWriter(kernel).write(); }

}  // namespace braid
