#include "backend/storage/awaited_storage.h"

#include "backend/storage/rearranged.h"
#include "backend/target/target.h"

namespace braid {
namespace {

class AwaitedMemory final : public Rearranged {
 public:
  AwaitedMemory(c10::Storage memory, std::shared_ptr<Arrival> arrival)
      : memory_(std::move(memory)), arrival_(std::move(arrival)) {}

  ~AwaitedMemory() override {
    try {
      arrival_->await();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): CUDA is gone, so nothing will reuse the memory
    }
  }

  c10::Storage make_plain() override {
    arrival_->await();
    return memory_;
  }

 private:
  c10::Storage memory_;
  std::shared_ptr<Arrival> arrival_;
};

}  // namespace

void Arrival::await() {
  std::call_once(is_awaited_, [&] { event_.block(target().stream().value()); });
}

c10::Storage awaited_storage(c10::Storage memory, std::shared_ptr<Arrival> arrival) {
  const auto bytes = static_cast<int64_t>(memory.nbytes());
  return Rearranged::storage_for(std::make_unique<AwaitedMemory>(std::move(memory), std::move(arrival)), bytes);
}

}  // namespace braid
