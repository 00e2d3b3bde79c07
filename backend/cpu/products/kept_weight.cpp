#include "backend/cpu/products/kept_weight.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <mutex>
#include <numeric>

#include "backend/cpu/products/scratch.h"
#include "backend/storage/rearranged.h"
#include "backend/target/target.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// Packing a smaller weight at each use costs next to nothing. Unpacking a larger one would delay any other use for too
/// long.
constexpr int64_t kFewestKeptElements = 1 << 14, kMostKeptElements = 1 << 24;
/// These bound the scratch memory for a panel, and for a band of terms.
constexpr int64_t kLongestKeptSide = 1 << 14, kMostBandTerms = 64;
/// After this many uses, packing at each use has cost as much as packing for good and unpacking later would.
constexpr int kUsesBeforePacking = 8;
/// The process that shares a weight's pages may end, so the check is repeated. It takes three system calls.
constexpr int kUsesBeforeAskingAgain = 64;

/// Whether the memory is still copy-on-write after a fork, so that packing it would duplicate it. It tests only the
/// middle page.
bool is_shared_with_another_process(const c10::Storage& memory) {
  constexpr uint64_t kIsPresent = uint64_t{1} << 63, kIsMappedOnce = uint64_t{1} << 56;
  const uintptr_t page = (reinterpret_cast<uintptr_t>(memory.data()) + memory.nbytes() / 2) / getpagesize();
  uint64_t entry = 0;
  const int pages = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  const bool has_read = pread(pages, &entry, sizeof(entry), static_cast<off_t>(page * sizeof(entry))) > 0;
  close(pages);
  return has_read && (entry & (kIsPresent | kIsMappedOnce)) == kIsPresent;
}

/// The shape of the same memory when it is used transposed, as backward uses a weight.
WeightShape turned(const WeightShape& shape) { return {shape.columns, shape.terms, !shape.has_adjacent_columns}; }

/// Dense matrices, one after another, whose elements are runs of floats.
struct Grids {
  Grids transposed() const { return {count, columns, rows, run}; }
  int64_t floats_of_each() const { return rows * columns * run; }

  int64_t count, rows, columns, run;
};

/// Each goes through the scratch memory.
void transpose_each(float* floats, const Grids& grids, float* scratch) {
  const auto [count, rows, columns, run] = grids;
  for (int64_t k = 0; k < count; ++k, floats += grids.floats_of_each()) {
    std::copy_n(floats, grids.floats_of_each(), scratch);
    if (run == 1) kernels().move({scratch, 1, columns}, {floats, rows, 1}, columns, rows);
    for (int64_t column = 0; run > 1 && column < columns; ++column)
      kernels().move({scratch + column * run, columns * run, 1}, {floats + column * rows * run, run, 1}, rows, run);
  }
}

/// For one large grid with long runs. It follows each cycle of the permutation, with one run in the scratch memory.
void transpose_by_cycles(float* floats, const Grids& grid, float* scratch, std::vector<bool>& is_placed) {
  const auto source_of = [&](int64_t place) { return place % grid.rows * grid.columns + place / grid.rows; };
  for (int64_t start = 0; start < grid.rows * grid.columns; ++start) {
    if (is_placed[start]) continue;
    std::copy_n(floats + start * grid.run, grid.run, scratch);
    for (int64_t place = start; !is_placed[place]; place = source_of(place)) {
      const int64_t source = source_of(place);
      std::copy_n(source == start ? scratch : floats + source * grid.run, grid.run, floats + place * grid.run);
      is_placed[place] = true;
    }
  }
}

/// Works in place, because allocating and freeing a block for each weight fragments the heap. It cannot fail once it
/// has begun.
void pack_or_unpack(float* floats, const WeightShape& shape, bool packs) {
  thread_local Scratch<float> memory;
  const int64_t width = kernels().panel_columns, panels = shape.columns / width;
  if (!shape.has_adjacent_columns) {
    const Grids each_panel{panels, width, shape.terms, 1};
    return transpose_each(floats, packs ? each_panel : each_panel.transposed(),
                          memory.at_least(each_panel.floats_of_each()));
  }
  // First each band of terms is rearranged into panels while it is in cache. That leaves runs which are long enough to
  // move one by one.
  const int64_t band = std::gcd(shape.terms, kMostBandTerms), bands = shape.terms / band;
  const Grids each_band{bands, band, panels, width}, parts{1, bands, panels, band * width};
  float* const scratch = memory.at_least(each_band.floats_of_each());
  std::vector<bool> is_placed(bands * panels);
  if (packs) transpose_each(floats, each_band, scratch);
  transpose_by_cycles(floats, packs ? parts : parts.transposed(), scratch, is_placed);
  if (!packs) transpose_each(floats, each_band.transposed(), scratch);
}

class KeptWeight final : public Rearranged {
 public:
  KeptWeight(c10::Storage plain, const WeightShape& shape) : memory_(std::move(plain)), shape_(shape) {}

  /// Nothing if it cannot serve this use, or has been given up.
  std::optional<WeightInUse> use(const WeightShape& wanted, int64_t rows) {
    const std::lock_guard lock(mutex_);
    if (state_ == State::GivenUp || (wanted != shape_ && wanted != turned(shape_))) return std::nullopt;
    // A use with adjacent columns decides the packed form. The transposed use has adjacent terms, and so can still read
    // those panels, as its left factor.
    if (wanted.has_adjacent_columns && wanted != shape_) {
      if (state_ == State::Packed) return std::nullopt;
      shape_ = wanted;
    }
    // A product with few rows sums in an order that needs the plain weight.
    if (rows <= kMostFewRows && state_ == State::Packed) return std::nullopt;
    if (rows <= kMostFewRows) uses_ = std::min<int64_t>(uses_, 0);
    // Whoever else holds the memory may be reading it, or may yet write to it.
    if (state_ == State::Watched && ++uses_ >= kUsesBeforePacking && memory_.unique()) pack();
    if (state_ == State::Watched) return WeightInUse{memory_, std::nullopt};
    return WeightInUse{memory_, wanted == shape_ ? panels_in(memory_) : panels_in(memory_).transposed()};
  }

  c10::Storage make_plain() override {
    const std::lock_guard lock(mutex_);
    if (state_ == State::Packed) rearrange(/*packs=*/false);
    state_ = State::GivenUp;
    return memory_;
  }

 private:
  enum class State : uint8_t { Watched, Packed, GivenUp };

  Matrices panels_in(const c10::Storage& memory) const {
    const int64_t width = kernels().panel_columns;
    return {{memory.mutable_data(), Format::Float32},
            {},
            {{shape_.terms, width}},
            {{shape_.columns / width, shape_.terms * width}, {width, 1}},
            /*is_packed=*/true};
  }

  void pack() {
    if (is_shared_with_another_process(memory_)) {
      uses_ = -kUsesBeforeAskingAgain;
      return;
    }
    rearrange(/*packs=*/true);
    state_ = State::Packed;
    ++stats().weights_packed;
  }

  void rearrange(bool packs) {
    if (!memory_.unique()) {  // a product is still reading it
      c10::Storage copy = target().allocate(static_cast<int64_t>(memory_.nbytes()));
      std::memcpy(copy.mutable_data(), memory_.data(), copy.nbytes());
      memory_ = std::move(copy);
    }
    pack_or_unpack(static_cast<float*>(memory_.mutable_data()), shape_, packs);
  }

  std::mutex mutex_;
  c10::Storage memory_;
  /// The use that it is packed for.
  WeightShape shape_;
  State state_ = State::Watched;
  int64_t uses_ = 0;
};

}  // namespace

bool is_worth_keeping(const WeightShape& shape) {
  const int64_t elements = shape.terms * shape.columns, width = kernels().panel_columns;
  return elements >= kFewestKeptElements && elements <= kMostKeptElements && shape.columns % width == 0 &&
         shape.columns > width && shape.terms > 1 && std::max(shape.terms, shape.columns) <= kLongestKeptSide;
}

WeightInUse use_weight(c10::Storage& storage, const WeightShape& shape, int64_t rows) {
  if (auto* const kept = dynamic_cast<KeptWeight*>(Rearranged::of(storage))) {
    if (std::optional<WeightInUse> in_use = kept->use(shape, rows)) return std::move(*in_use);
  }
  c10::Storage plain = plain_memory(storage);
  storage = Rearranged::storage_for(std::make_unique<KeptWeight>(plain, shape), static_cast<int64_t>(plain.nbytes()));
  return {std::move(plain), std::nullopt};
}

}  // namespace braid
