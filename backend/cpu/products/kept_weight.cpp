#include "backend/cpu/products/kept_weight.h"

#include <mutex>

#include "backend/storage/rearranged.h"
#include "backend/target/target.h"
#include "lowering/codegen/cpu/threads.h"
#include "lowering/stats.h"

namespace braid {
namespace {

/// A smaller weight is packed in no time. A larger one would raise the peak, since it exists twice while it is packed.
constexpr int64_t kFewestKeptElements = 1 << 14, kMostKeptElements = 1 << 24;
/// By then the products have spent as long on packing it as it takes to pack it for good, and later to unpack it.
constexpr int kUsesBeforePacking = 8;
/// The elements that are worth waking a thread to copy.
constexpr int64_t kElementsToShare = 1 << 15;

/// The same memory as the other factor of a product, as backward takes a weight.
WeightShape turned(const WeightShape& shape) { return {shape.columns, shape.terms, !shape.has_adjacent_columns}; }

class KeptWeight final : public Rearranged {
 public:
  KeptWeight(c10::Storage plain, const WeightShape& shape) : memory_(std::move(plain)), shape_(shape) {}

  /// Nothing if it cannot serve this use, or has been given up.
  std::optional<WeightInUse> use(const WeightShape& wanted, int64_t rows) {
    const std::lock_guard lock(mutex_);
    if (state_ == State::GivenUp || (wanted != shape_ && wanted != turned(shape_))) return std::nullopt;
    // Adjacent terms can also be read as a left factor, even from panels. Adjacent columns cannot, and so come first.
    if (wanted.has_adjacent_columns && wanted != shape_) {
      if (state_ == State::Packed) return std::nullopt;
      shape_ = wanted;
    }
    // Whoever else holds the memory may yet write to it.
    if (state_ == State::Watched && rows > kMostFewRows && ++uses_ >= kUsesBeforePacking && memory_.unique()) {
      memory_ = copy_into(State::Packed);
      state_ = State::Packed;
      ++stats().weights_packed;
    }
    if (state_ == State::Watched) return WeightInUse{memory_, std::nullopt};
    return WeightInUse{memory_, wanted == shape_ ? panels_in(memory_) : panels_in(memory_).transposed()};
  }

  c10::Storage make_plain() override {
    const std::lock_guard lock(mutex_);
    if (state_ == State::Packed) memory_ = copy_into(State::GivenUp);
    state_ = State::GivenUp;
    return memory_;
  }

 private:
  enum class State : uint8_t { Watched, Packed, GivenUp };

  Matrices panels_in(const c10::Storage& memory) const {
    const int64_t width = kernels().panel_columns;
    return {{memory.mutable_data(), /*narrow=*/false},
            {},
            {{shape_.terms, width}},
            {{shape_.columns / width, shape_.terms * width}, {width, 1}},
            /*is_packed=*/true};
  }

  /// Packs or unpacks the memory.
  c10::Storage copy_into(State next) const {
    c10::Storage copy = target().allocate(static_cast<int64_t>(memory_.nbytes()));
    const bool packs = next == State::Packed;
    const Matrices panels = panels_in(packs ? copy : memory_);
    const Block plain({(packs ? memory_ : copy).mutable_data(), /*narrow=*/false},
                      shape_.has_adjacent_columns ? shape_.columns : 1, shape_.has_adjacent_columns ? 1 : shape_.terms);
    const int64_t width = kernels().panel_columns;
    share_out(shape_.columns / width, kElementsToShare / (shape_.terms * width) + 1, [&](int64_t begin, int64_t end) {
      const Range terms{0, shape_.terms}, columns{begin * width, (end - begin) * width};
      if (packs) return panels.write(0, terms, columns, plain.from(0, columns.first));
      panels.read(0, terms, columns, plain.from(0, columns.first));
    });
    return copy;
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
         shape.columns > width && shape.terms > 1;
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
