#include "backend/storage/fault.h"

#include <utility>

#include "backend/storage/recorder_lock.h"

namespace braid {

bool Fault::is_delivered() const {
  const RecorderLock lock;
  const Fault* root = this;
  while (root->joined_) root = root->joined_.get();
  return root->is_delivered_;
}

void Fault::raise() {
  const RecorderLock lock;
  Fault* root = this;
  while (root->joined_) root = root->joined_.get();
  root->is_delivered_ = true;
  std::rethrow_exception(error_);
}

void Fault::join(std::shared_ptr<Fault> first, std::shared_ptr<Fault> second) {
  const RecorderLock lock;
  while (first->joined_) first = first->joined_;
  while (second->joined_) second = second->joined_;
  if (first == second || first->is_delivered_ || second->is_delivered_) return;
  if (first->tree_size_ < second->tree_size_) std::swap(first, second);
  first->tree_size_ += second->tree_size_;
  second->joined_ = std::move(first);
}

}  // namespace braid
