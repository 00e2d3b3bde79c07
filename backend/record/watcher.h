#pragma once

#include <memory>
#include <string>
#include <utility>

#include "backend/trace/call_table.h"
#include "ops/signature.h"

namespace braid {

/// Follows all that one thread does on the device, so as to repeat it: see backend/program/capture.h.
class Watcher {
 public:
  /// Hides Braid's own work from the thread's watcher.
  class Pause {
   public:
    Pause() : paused_(std::exchange(current_, nullptr)) {}
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { current_ = paused_; }

   private:
    Watcher* paused_;
  };

  static Watcher* current() { return current_; }

  /// Holds a table that owns calls which are appended.
  virtual void keep(const std::shared_ptr<CallTable>& table) = 0;
  /// An op has been recorded, or has run at once in a form that could have been.
  virtual void append(const Call& call, const Signature& signature, c10::ArrayRef<c10::IValue> returned) = 0;
  /// Returns a braid copy of another device's tensor, which the watcher keeps. It must not be written.
  virtual at::Tensor constant_of(const at::Tensor& foreign) = 0;
  /// An op is about to use a generator that other code can seed without Braid's knowledge. Null is the default one.
  /// This may throw.
  virtual void expect_draw(const c10::GeneratorImpl* generator) = 0;
  /// The thread does something that cannot be repeated. `what` finishes the sentence "it ...". This may throw.
  virtual void refuse(const std::string& what) = 0;

 protected:
  ~Watcher() = default;

  static inline thread_local Watcher* current_ = nullptr;
};

}  // namespace braid
