#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "lowering/codegen/cpu/cpu_source.h"
#include "lowering/codegen/cpu/tile_interpreter.h"

namespace braid {

/// What equal kernels of the cpu codegen share, in any plans: how they are interpreted, and once a compiler has built
/// it, their machine code. Its kernel has symbols of its own, which are numbered from 0.
class KernelCode {
 public:
  KernelCode(te::Kernel own_kernel, CpuSchedule own_schedule, Tape symbols)
      : kernel(std::move(own_kernel)), schedule(std::move(own_schedule)), symbols_(std::move(symbols)) {}

  struct Printed {
    CpuSource source;
    /// It gives the source's sizes from the symbols.
    Tape tape;
    void* entry = nullptr;
    std::shared_ptr<void> library = nullptr;
  };
  /// Any thread may call it.
  Printed print() const;

  /// Null until it has been built.
  const Printed* compiled() const { return compiled_.load(std::memory_order_acquire); }
  /// At most once.
  void take_compiled(Printed built) {
    built_ = std::make_unique<Printed>(std::move(built));
    compiled_.store(built_.get(), std::memory_order_release);
  }

  const te::Kernel kernel;
  const CpuSchedule schedule;
  const tiles::Interpreter interpreter{kernel, schedule};
  /// An estimate of the nanoseconds that compiled code would have saved so far, on all threads together.
  std::atomic<int64_t> loss{0};

 private:
  const Tape symbols_;
  std::unique_ptr<Printed> built_;
  std::atomic<const Printed*> compiled_{nullptr};
};

/// The codes that some kernel still uses. Any thread may call it.
class KernelCodes {
 public:
  struct Binding {
    std::shared_ptr<KernelCode> code;
    /// What each of its symbols stands for in the kernel.
    std::vector<Sym> symbols;
  };
  Binding bind(te::Kernel kernel, const CpuSchedule& schedule);

  std::vector<std::shared_ptr<KernelCode>> all();

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<KernelCode>> by_description_;
  size_t size_after_pruning_ = 0;
};

}  // namespace braid
