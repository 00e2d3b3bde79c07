#pragma once

#include <list>
#include <unordered_map>

#include "backend/program/program.h"

namespace braid {

/// The programs of one torch.compile graph: one for each set of sizes and numbers that it was recently called with.
class ProgramCache final : public torch::CustomClassHolder {
 public:
  struct Entry {
    std::shared_ptr<CapturedProgram> program;
    /// The graph's results that are not tensors. They follow from the sizes and numbers.
    std::vector<c10::Scalar> numbers;
  };
  struct Found {
    /// Null if no program serves the call.
    std::shared_ptr<const Entry> entry;
    bool should_capture = false;
  };

  Found find(at::TensorList tensors, c10::ArrayRef<c10::Scalar> numbers);
  void add(at::TensorList tensors, c10::ArrayRef<c10::Scalar> numbers, Entry entry);

 private:
  using Key = std::vector<int64_t>;
  struct Bucket {
    Key key;
    /// The programs of one key differ in which inputs share memory.
    std::vector<std::shared_ptr<const Entry>> entries;
  };
  struct KeyHash {
    size_t operator()(const Key& key) const { return Node::hash_of(key); }
  };

  static Key key_of(at::TensorList tensors, c10::ArrayRef<c10::Scalar> numbers);

  // Under the recorder's lock.
  /// The most recently used comes first.
  std::list<Bucket> buckets_;
  std::unordered_map<Key, std::list<Bucket>::iterator, KeyHash> by_key_;
};

}  // namespace braid
