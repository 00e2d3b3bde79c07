#include "backend/record/integer_scans.h"

#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <c10/util/Load.h>

#include "backend/storage/rearranged.h"
#include "backend/storage/recorder_lock.h"
#include "backend/target/backing.h"

namespace braid {
namespace {

/// Scanning this many again takes no longer than remembering them.
constexpr int64_t kFewestRemembered = 256;
/// A thread with fewer to scan is not worth waking.
constexpr int64_t kIntegersOfAThread = 1 << 15;
/// Enough for the rows of an edge list, or the inputs and labels in one batch.
constexpr size_t kMostScansOfABuffer = 8;

template <class Integer>
ValueRange scan_run(const Integer* integers, int64_t count, int64_t stride, std::optional<int64_t> ignored) {
  int64_t lowest = INT64_MAX, highest = INT64_MIN;
  for (int64_t k = 0; k < count; ++k) {
    const auto value = static_cast<int64_t>(c10::load(integers + k * stride));  // NOLINT(bugprone-signed-char-misuse)
    if (value == ignored) continue;
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  return {lowest, highest};
}

/// The dimensions are sizes with their strides, from the outermost.
template <class Integer>
ValueRange scan_dims(const Integer* integers, c10::ArrayRef<std::pair<int64_t, int64_t>> dims,
                     std::optional<int64_t> ignored) {
  const int64_t size = dims.empty() ? 1 : dims[0].first, stride = dims.empty() ? 0 : dims[0].second;
  const auto scan_part = [&](int64_t begin, int64_t end, ValueRange range) {
    if (dims.size() <= 1) return scan_run(integers + begin * stride, end - begin, stride, ignored);
    for (int64_t k = begin; k < end; ++k)
      range = range.joined(scan_dims(integers + k * stride, dims.slice(1), ignored));
    return range;
  };
  if (size <= kIntegersOfAThread) return scan_part(0, size, {});
  return at::parallel_reduce(0, size, kIntegersOfAThread, ValueRange(), scan_part, std::mem_fn(&ValueRange::joined));
}

ValueRange scan_view(const c10::Storage& memory, const Layout& layout, int64_t offset, std::optional<int64_t> ignored) {
  if (layout.numel() == 0) return {};
  // An expanded index, as `gather` often gets, is read once.
  c10::SmallVector<std::pair<int64_t, int64_t>, 4> dims;
  for (const int64_t d : layout.stride_order()) {
    if (layout.sizes[d] == 1 || layout.strides[d] == 0) continue;
    if (!dims.empty() && dims[0].first * dims[0].second == layout.strides[d]) {
      dims[0].first *= layout.sizes[d];
    } else {
      dims.insert(dims.begin(), {layout.sizes[d], layout.strides[d]});
    }
  }
  return AT_DISPATCH_INTEGRAL_TYPES_AND(c10::kBool, layout.dtype, "scan_view", [&] {
    return scan_dims(static_cast<const scalar_t*>(memory.data()) + offset, dims, ignored);
  });
}

}  // namespace

ValueRange scan_integers(const at::Tensor& integers, std::optional<int64_t> ignored) {
  return scan_view(integers.storage(), Layout::of(integers), integers.storage_offset(), ignored);
}

c10::Storage present_memory(const LazyBuffer& buffer) {
  c10::Storage memory;
  {
    const RecorderLock lock;
    memory = buffer.backing;
  }
  return plain_memory(memory);
}

ValueRange range_in_memory(LazyBuffer& buffer, const Layout& layout, int64_t offset, std::optional<int64_t> ignored) {
  const bool is_remembered = layout.numel() >= kFewestRemembered;
  if (is_remembered) {
    const RecorderLock lock;
    for (const ScannedView& scan : buffer.scans ? c10::ArrayRef(*buffer.scans) : c10::ArrayRef<ScannedView>()) {
      if (scan.offset == offset && scan.ignored == ignored && scan.layout == layout) return scan.range;
    }
  }
  const c10::Storage memory = present_memory(buffer);
  if (!memory) return {};  // nothing has written it, so any values will do
  const ValueRange range = scan_view(memory, layout, offset, ignored);
  if (is_remembered) {
    const RecorderLock lock;
    if (!buffer.scans) buffer.scans = std::make_shared<std::vector<ScannedView>>();
    if (buffer.scans->size() == kMostScansOfABuffer) buffer.scans->erase(buffer.scans->begin());
    buffer.scans->push_back({layout, offset, ignored, range});
  }
  return range;
}

}  // namespace braid
