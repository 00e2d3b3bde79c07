#include "backend/program/gradients.h"

#include <torch/csrc/autograd/variable.h>

namespace braid {

void LeafUse::extend(const LeafUse& later) {
  if (!reads_first && !clears_first && !accumulates) {
    reads_first = later.reads_first;
    clears_first = later.clears_first;
  }
  accumulates = accumulates || later.accumulates;
  accesses = accesses || later.accesses;
  sets_requires_grad = sets_requires_grad || later.sets_requires_grad;
}

void LeafWatch::note(const at::Tensor& leaf, const LeafUse& use, bool is_fully_seen) {
  const auto [position, is_new] = positions_.try_emplace(leaf.unsafeGetTensorImpl(), leaves_.size());
  if (is_new) leaves_.emplace_back(leaf.getIntrusivePtr(), Leaf{{}, leaf.grad(), {}, is_fully_seen});
  leaves_[position->second].second.use.extend(use);
}

void LeafWatch::note_accumulation(const at::Tensor& leaf) {
  // Such a hook runs inside backward, where its accesses are not seen.
  const bool has_hook = torch::autograd::impl::post_acc_grad_hooks(leaf) != nullptr;
  note(leaf, {.accumulates = true, .accesses = has_hook});
}

std::vector<LeafWatch::Leaf> LeafWatch::survivors() const {
  std::vector<Leaf> alive;
  for (const auto& [weak, leaf] : leaves_) {
    if (auto tensor = weak.lock()) alive.emplace_back(leaf).tensor = at::Tensor(std::move(tensor));
  }
  return alive;
}

bool LeafWatch::sets_requires_grad(const at::Tensor& tensor) const {
  const auto position = positions_.find(tensor.unsafeGetTensorImpl());
  return position != positions_.end() && leaves_[position->second].second.use.sets_requires_grad;
}

GradientEffect::Found fate_of_found_gradient(const LeafWatch::Leaf& leaf) {
  using Found = GradientEffect::Found;
  if (leaf.found.defined() || leaf.use.clears_first) return Found::Dropped;
  return leaf.is_fully_seen && !leaf.use.accesses ? Found::AddedTo : Found::Unknown;
}

}  // namespace braid
