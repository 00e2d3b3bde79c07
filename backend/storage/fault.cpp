#include "backend/storage/fault.h"

#include <utility>

namespace braid {

void Fault::raise() {
  Fault* root = this;
  while (root->joined_) root = root->joined_.get();
  root->is_delivered_ = true;
  std::rethrow_exception(error_);
}

void Fault::join(std::shared_ptr<Fault> first, std::shared_ptr<Fault> second) {
  while (first->joined_) first = first->joined_;
  while (second->joined_) second = second->joined_;
  if (first == second || first->is_delivered_ || second->is_delivered_) return;
  if (first->tree_size_ < second->tree_size_) std::swap(first, second);
  first->tree_size_ += second->tree_size_;
  second->joined_ = std::move(first);
}

}  // namespace braid
