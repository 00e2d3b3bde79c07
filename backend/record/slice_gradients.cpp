#include "backend/record/slice_gradients.h"

#include <map>

#include "backend/record/open_trace.h"
#include "backend/target/backing.h"
#include "lowering/codegen/cpu/subnormals.h"

namespace braid {
namespace {

using Version = OpenTrace::Version;

/// For a smaller tensor, writing the zeros is faster than recording the ops that avoid them.
constexpr int64_t kFewestBytesWorthSkipping = 16 << 10;

struct Padded {
  Slice slice;
  Layout layout;
  /// The gradient itself, whose storage the trace keeps behind the padded one.
  Version source;
  Layout source_layout;
  int64_t source_offset;
};

/// Adding zeros turns -0 into +0, so skipping them is exact only once the total can hold no -0. That is so after two
/// full additions whose slices are disjoint.
struct Total {
  Layout layout;
  Slice last_slice;
  bool has_no_negative_zero;
};

/// What is known about some values of this thread's open trace.
struct SliceNotes {
  /// This thread's notes, which are first cleared if they are about another trace than this version's.
  static SliceNotes& beside(const Version& version) {
    thread_local SliceNotes notes;
    if (notes.trace != version.trace) notes = {.trace = version.trace};
    return notes;
  }

  int64_t trace = -1;
  std::map<Version, Padded> padded = {};
  std::map<Version, Total> totals = {};
};

std::optional<Version> version_of(const at::Tensor& tensor) {
  const OpenTrace& trace = OpenTrace::of_this_thread();
  const RecorderLock lock;
  return trace.version_of(tensor);
}

/// Undefined if it has been written since.
at::Tensor gradient_inside(const Padded& padded, const Version& version) {
  const OpenTrace& trace = OpenTrace::of_this_thread();
  c10::Storage storage;
  {
    const RecorderLock lock;
    storage = trace.kept_behind(version);
  }
  if (!storage) return {};
  at::Tensor gradient = tensor_on(std::move(storage), padded.source_layout, padded.source_offset);
  return version_of(gradient) == padded.source ? gradient : at::Tensor();
}

}  // namespace

at::Tensor pad_slice_gradient(const at::Tensor& gradient, c10::IntArrayRef sizes, const Slice& slice) {
  at::Tensor padded = gradient.new_zeros(sizes);
  slice.of(padded).copy_(gradient);
  if (static_cast<int64_t>(padded.nbytes()) < kFewestBytesWorthSkipping || !gradient.is_floating_point()) return padded;
  const std::optional<Version> version = version_of(padded), source = version_of(gradient);
  if (!version || !source || source->trace != version->trace) return padded;
  keep_behind(padded, gradient.storage());
  SliceNotes::beside(*version).padded.insert_or_assign(
      *version, Padded{slice, Layout::of(padded), *source, Layout::of(gradient), gradient.storage_offset()});
  return padded;
}

bool add_slice_gradient(at::Tensor& total, const at::Tensor& addend, void (*add)(at::Tensor&, const at::Tensor&)) {
  const auto is_whole = [](const at::Tensor& tensor) {
    return tensor.is_privateuseone() && tensor.has_storage() && tensor.storage_offset() == 0;
  };
  // A sum that is flushed to zero may be -0.
  if (static_cast<int64_t>(total.nbytes()) < kFewestBytesWorthSkipping || !is_whole(total) || !is_whole(addend) ||
      total.is_alias_of(addend) || subnormal_mode() != 0)
    return false;
  const std::optional<Version> version = version_of(addend), before = version_of(total);
  if (!version) return false;
  SliceNotes& notes = SliceNotes::beside(*version);
  const auto found = notes.padded.extract(*version);
  const Layout layout = Layout::of(total);
  if (!found || found.mapped().layout != Layout::of(addend) || found.mapped().layout != layout) return false;
  const Padded& padded = found.mapped();

  Total known{layout, padded.slice, /*has_no_negative_zero=*/false};
  at::Tensor gradient;
  if (const auto earlier = before ? notes.totals.extract(*before) : decltype(notes.totals)::node_type();
      earlier && earlier.mapped().layout == layout) {
    if (earlier.mapped().has_no_negative_zero) gradient = gradient_inside(padded, *version);
    known.has_no_negative_zero =
        earlier.mapped().has_no_negative_zero || earlier.mapped().last_slice.is_apart_from(padded.slice);
  }
  if (gradient.defined() && !gradient.is_alias_of(total)) {
    at::Tensor part = padded.slice.of(total);
    add(part, gradient);
  } else {
    add(total, addend);
  }
  if (const std::optional<Version> after = version_of(total))
    SliceNotes::beside(*after).totals.insert_or_assign(*after, std::move(known));
  return true;
}

}  // namespace braid
