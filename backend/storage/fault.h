#pragma once

#include <exception>
#include <memory>

namespace braid {

/// An error that a recorded op met, on its way to the user. Runs on several threads may share one, so its
/// methods take the recorder's lock.
class Fault {
 public:
  explicit Fault(std::exception_ptr error) : error_(std::move(error)) {}

  const std::exception_ptr& error() const { return error_; }
  /// Throws the error, which delivers it.
  [[noreturn]] void raise();
  /// Whether it, or a fault that it was joined with, has been raised.
  bool is_delivered() const;

  /// For faults that spoil one result. Eager would have stopped at the first, so raising either delivers both.
  static void join(std::shared_ptr<Fault> first, std::shared_ptr<Fault> second);

 private:
  std::exception_ptr error_;
  /// Joined faults form a tree, whose root speaks for all. The smaller tree goes under the larger, to keep it shallow.
  std::shared_ptr<Fault> joined_;
  size_t tree_size_ = 1;
  bool is_delivered_ = false;
};

/// What a fault did to a storage.
struct Damage {
  std::shared_ptr<Fault> fault;
  /// A write to it was not carried out. Otherwise its contents are lost.
  bool keeps_earlier_value = false;

  bool is_lost() const { return fault && !keeps_earlier_value; }
  /// Whether reading the storage raises the fault.
  bool blocks_reads() const { return fault && (!keeps_earlier_value || !fault->is_delivered()); }
};

}  // namespace braid
