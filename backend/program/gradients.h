#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>
#include <vector>

/// What a traced function does with the `grad` of leaf tensors, and how a program repeats it.
namespace braid {

/// What a function does with one leaf. Ops do not show it: clearing a gradient that is not there runs none.
struct LeafUse {
  /// Adds what the function did next.
  void extend(const LeafUse& later);

  /// Before anything else, it looks at the gradient, or it drops or zeroes whatever gradient there is.
  bool reads_first = false, clears_first = false;
  /// Backward adds to the gradient.
  bool accumulates = false;
  /// Something other than backward reads or sets the gradient, at any time.
  bool accesses = false;
  bool sets_requires_grad = false;
};

/// How a program treats the gradient of one leaf.
struct GradientEffect {
  /// What a call of the program does with the gradient that the leaf already has.
  enum class Found : uint8_t {
    /// The program's ops work on it, as a captured tensor.
    Used,
    /// It is dropped, as the function would drop it.
    Dropped,
    /// The new gradient is added to it.
    AddedTo,
    /// The traced run found none, and does not show what the function would do with one.
    Unknown,
  };

  at::Tensor leaf;
  LeafUse use;
  Found found = Found::Used;
  /// For a gradient that is used: its place among the captured tensors, and whether zeros can stand in for none.
  size_t captured = 0;
  bool may_be_missing = false;
  /// Whether the function replaces `grad`: with the output of this number, or with None if that is -1.
  bool assigns = false;
  int output = -1;
};

/// Follows the leaves that a function did not make, during a capture.
class LeafWatch {
 public:
  struct Leaf {
    bool has_new_gradient() const { return tensor.grad().defined() && !tensor.grad().is_same(found); }
    /// It has none now, and that is the function's doing.
    bool is_cleared() const {
      return !tensor.grad().defined() && (found.defined() || use.clears_first || use.accumulates);
    }

    at::Tensor tensor;
    /// Its gradient when it was first noted.
    at::Tensor found;
    LeafUse use;
    /// It was noted before the function began, and so is each access to its gradient.
    bool is_fully_seen = false;
  };

  void note(const at::Tensor& leaf, const LeafUse& use, bool is_fully_seen = false);
  /// Backward is about to add to the leaf's gradient.
  void note_accumulation(const at::Tensor& leaf);

  /// Those that are gone by now were temporaries.
  std::vector<Leaf> survivors() const;
  bool sets_requires_grad(const at::Tensor& tensor) const;

 private:
  /// Each Leaf lacks its tensor, which is held weakly beside it.
  std::vector<std::pair<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>, Leaf>> leaves_;
  std::unordered_map<const c10::TensorImpl*, size_t> positions_;
};

/// What a program does with a leaf's existing gradient, if no op of the function used that.
GradientEffect::Found fate_of_found_gradient(const LeafWatch::Leaf& leaf);

}  // namespace braid
