#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "lowering/codegen/cpu/cpu_source.h"
#include "lowering/codegen/cpu/tile_interpreter.h"

namespace braid {

/// A kernel that is interpreted until a compiler has built it.
class CodeToCompile {
 public:
  virtual ~CodeToCompile() = default;

  struct Printed {
    CpuSource source;
    /// It gives the source's sizes from the symbols.
    Tape tape = {};
    void* entry = nullptr;
    std::shared_ptr<void> library = nullptr;
  };
  /// Any thread may call it.
  virtual Printed print() const = 0;
  /// An estimate of the statements in its source, which predicts its compile time.
  virtual int64_t statements() const = 0;

  /// Null until it has been built.
  const Printed* compiled() const { return compiled_.load(std::memory_order_acquire); }
  /// At most once.
  void take_compiled(Printed built) {
    built_ = std::make_unique<Printed>(std::move(built));
    compiled_.store(built_.get(), std::memory_order_release);
  }

  /// An estimate of the nanoseconds that compiled code would have saved so far, on all threads together.
  std::atomic<int64_t> loss{0};

 private:
  std::unique_ptr<Printed> built_;
  std::atomic<const Printed*> compiled_{nullptr};
};

/// The codes of one kind that something still uses. Any thread may call it.
template <class Code>
class SharedCodes {
 public:
  /// `make` may return null.
  template <class Make>
  std::shared_ptr<Code> find_or_make(const std::string& description, const Make& make) {
    const std::lock_guard lock(mutex_);
    if (by_description_.size() > 2 * size_after_pruning_) {
      std::erase_if(by_description_, [](const auto& entry) { return entry.second.expired(); });
      size_after_pruning_ = by_description_.size();
    }
    std::weak_ptr<Code>& known = by_description_[description];
    std::shared_ptr<Code> code = known.lock();
    if (!code) known = code = make();
    return code;
  }

  void append_all_to(std::vector<std::shared_ptr<CodeToCompile>>& codes) {
    const std::lock_guard lock(mutex_);
    for (const auto& [description, known] : by_description_) {
      if (std::shared_ptr<Code> code = known.lock()) codes.push_back(std::move(code));
    }
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<Code>> by_description_;
  size_t size_after_pruning_ = 0;
};

/// What equal kernels of the cpu codegen share, in any plans: how they are interpreted, and once a compiler has built
/// it, their machine code. Its kernel has symbols of its own, which are numbered from 0.
class KernelCode final : public CodeToCompile {
 public:
  KernelCode(te::Kernel own_kernel, CpuSchedule own_schedule, Tape symbols)
      : kernel(std::move(own_kernel)), schedule(std::move(own_schedule)), symbols_(std::move(symbols)) {}

  Printed print() const override;
  int64_t statements() const override { return std::ssize(kernel.exprs); }

  const te::Kernel kernel;
  const CpuSchedule schedule;
  const tiles::Interpreter interpreter{kernel, schedule};

 private:
  const Tape symbols_;
};

struct KernelBinding {
  KernelBinding(te::Kernel kernel, const CpuSchedule& schedule, SharedCodes<KernelCode>& codes);

  std::shared_ptr<KernelCode> code;
  /// What each of its symbols stands for in the kernel.
  std::vector<Sym> symbols;
};

}  // namespace braid
