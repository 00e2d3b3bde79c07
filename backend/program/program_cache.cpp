#include "backend/program/program_cache.h"

#include <c10/util/hash.h>

#include "backend/storage/recorder_lock.h"

namespace braid {
namespace {

constexpr size_t kMaxProgramKeys = 256;
constexpr size_t kMaxProgramsPerKey = 4;

}  // namespace

/// The numbers are exact. A hash is enough for the tensors, which a program checks itself.
ProgramCache::Key ProgramCache::key_of(at::TensorList tensors, c10::ArrayRef<c10::Scalar> numbers) {
  size_t hash = 0;
  for (const at::Tensor& tensor : tensors) {
    for (const c10::IntArrayRef dims : {tensor.sizes(), tensor.strides()}) {
      for (const int64_t dim : dims) hash = c10::hash_combine(hash, dim);
    }
  }
  Key key{static_cast<int64_t>(hash), ambient_state()};
  for (const c10::Scalar& number : numbers)
    key.insert(key.end(), {static_cast<int64_t>(number.type()), Signature::bits_of(number)});
  return key;
}

ProgramCache::Found ProgramCache::find(at::TensorList tensors, c10::ArrayRef<c10::Scalar> numbers) {
  if (!std::ranges::all_of(tensors, is_plain_braid_tensor) || std::ranges::any_of(tensors, has_tangent)) return {};
  Key key = key_of(tensors, numbers);
  // Programs hold tensors, so they are checked and dropped outside the lock: either can take the GIL.
  c10::SmallVector<std::shared_ptr<const Entry>, kMaxProgramsPerKey> entries;
  std::list<Bucket> evicted;
  {
    const RecorderLock lock;
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) {
      buckets_.push_front({key, {}});
      by_key_.emplace(std::move(key), buckets_.begin());
      if (buckets_.size() > kMaxProgramKeys) {
        by_key_.erase(buckets_.back().key);
        evicted.splice(evicted.end(), buckets_, std::prev(buckets_.end()));
      }
      // Most graphs only ever see one key. Once there are several, a key has to come back to be worth a capture.
      return {nullptr, buckets_.size() == 1};
    }
    buckets_.splice(buckets_.begin(), buckets_, found->second);
    entries.append(buckets_.front().entries.begin(), buckets_.front().entries.end());
  }
  for (std::shared_ptr<const Entry>& entry : entries) {
    if (!entry->program->why_not(tensors)) return {std::move(entry)};
  }
  return {nullptr, entries.size() < kMaxProgramsPerKey};
}

void ProgramCache::add(at::TensorList tensors, c10::ArrayRef<c10::Scalar> numbers, Entry entry) {
  const Key key = key_of(tensors, numbers);
  const auto shared = std::make_shared<const Entry>(std::move(entry));
  const RecorderLock lock;
  if (const auto found = by_key_.find(key); found != by_key_.end()) found->second->entries.push_back(shared);
}

}  // namespace braid
