#pragma once

// Unstable: this interface and the IR that it takes may change in any release.

#include <c10/core/Allocator.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lowering/options.h"
#include "lowering/target_model.h"
#include "lowering/tensorexpr/ir.h"
#include "lowering/tensorexpr/prologue.h"
#include "lowering/threading.h"

namespace braid {

/// The arguments of one run of a kernel.
struct Launch {
  /// One for each access that has a buffer, in order, with the access's offset applied.
  c10::ArrayRef<void*> pointers;
  /// What Sym::in needs.
  c10::IntArrayRef values;
  /// In the target's memory. Op::Scalar reads entry `payload`, which holds a Long or the bits of a Double.
  const int64_t* scalars;
};

/// A rectangle of a kernel's loop nest. The columns are its last axis, and the rows count through the others.
struct Part {
  int64_t first_row, rows, first_column, columns;
};

/// How far a run of a kernel has come.
struct Progress {
  int64_t slices_done = 0;
  /// What the kernel carries from one slice to the next.
  c10::DataPtr memory;
  /// All slices run as the first did, even if the kernel has been compiled since.
  bool is_interpreted = false;
};

class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run(const Launch& launch) const = 0;
  /// The same as `run`, in slices that are short enough for signals to be handled between them. It runs the next slice,
  /// and returns whether that was the last. Only the first slice may throw.
  virtual bool run_slice(const Launch& launch, Progress& /*progress*/) const {
    run(launch);
    return true;
  }
  virtual Threading threading(c10::IntArrayRef /*values*/) const { return Threading::Own; }
  /// On the calling thread. Only for an epilogue, or a TileMember.
  virtual void run_part(const Launch& /*launch*/, const Part& /*part*/) const { TORCH_INTERNAL_ASSERT(false); }
  virtual int64_t launches() const { return 1; }
  /// Whether it still runs without the machine code that a compiler could make of it.
  virtual bool is_interpreted() const { return false; }
  /// For torch.braid.explain, once it is built.
  virtual std::string source() const { return {}; }
};

/// A prologue runs only in parts, on the calling thread. A part's rows are lines of its MatrixFormula, and its columns
/// are positions in them. The launch has a pointer for each operand of the call. `factor` is the number of one of the
/// formula's stores.
class PrologueExecutable : public Executable {
 public:
  /// Rows of adjacent floats.
  struct Strip {
    float* data;
    int64_t row_stride;
  };

  void run(const Launch& /*launch*/) const final { TORCH_INTERNAL_ASSERT(false); }
  /// `write` takes only positions that start and end at multiples of this. It divides the length of a line.
  virtual int64_t position_unit(size_t factor) const = 0;
  virtual void write(size_t factor, const Launch& launch, const Part& part, Strip to) const = 0;
  /// Fuses the prologue with a product of few rows: multiplies `left` by the part's first lines, as many as it can, and
  /// returns how many that was. `sums` must start at 0.
  virtual int64_t add_products(size_t factor, const Launch& launch, const Part& part, Strip left, Strip sums) const = 0;
};

/// One of several independent kernels that share a launch. Their joint Launch has the pointers of each in turn.
struct WaveMember {
  std::unique_ptr<Executable> executable;
  size_t pointer_count = 0, first_scalar = 0;
};

/// One of several kernels that each have a single loop of the same length, and need of each other only what was stored
/// at the same index.
struct TileMember {
  struct Pointer {
    /// An index into the joint Launch's pointers, or if `is_scratch`, into the scratch tiles. Those hold the values
    /// that only the members use.
    size_t number;
    bool is_scratch;
    /// From one index of the loop to the next.
    Sym byte_stride;
  };

  std::unique_ptr<Executable> executable;
  std::vector<Pointer> pointers;
  size_t first_scalar = 0;
};

class Codegen {
 public:
  virtual ~Codegen() = default;

  /// The target whose rounding and costs its kernels are lowered for. By default it is the one that it was registered
  /// for.
  virtual const TargetModel& model() const { return *registered_model_; }

  /// A chance to rewrite the kernel before its parameters are fixed, such as by expanding intrinsics.
  virtual te::Kernel prepare(te::Kernel kernel) { return kernel; }
  /// Runs inside the plan's Tape::Scope, so it may guard on sizes.
  virtual std::unique_ptr<Executable> generate(const te::Kernel& kernel) = 0;
  /// The same, for a kernel whose order of sums may differ from process to process.
  virtual std::unique_ptr<Executable> generate_tunable(const te::Kernel& kernel) { return generate(kernel); }
  /// Whether it has `generate_epilogue`, which takes a kernel with no reduction, whose strides along its last axis are
  /// constants, and keeps its axes.
  virtual bool makes_epilogues() const { return false; }
  virtual std::unique_ptr<Executable> generate_epilogue(const te::Kernel& /*kernel*/) { return nullptr; }
  /// Whether it takes kernels with a band, as te::Axis describes it.
  virtual bool sums_bands() const { return false; }
  /// Whether it implements `generate_prologue`, whose `scalars` are the prologue's scalars in the run that is being
  /// planned.
  virtual bool makes_prologues() const { return false; }
  virtual std::unique_ptr<PrologueExecutable> generate_prologue(const Prologue& /*prologue*/,
                                                                c10::IntArrayRef /*scalars*/) {
    return nullptr;
  }
  /// Whether launches cost enough to be worth `combine`, which joins kernels from `generate` into one executable.
  virtual bool combines_kernels() const { return false; }
  virtual std::unique_ptr<Executable> combine(std::vector<WaveMember> /*members*/) { return nullptr; }
  /// Whether it has `share_tiles`, which joins kernels from `generate` so that they all run on one tile of their loop
  /// before they go on to the next.
  virtual bool shares_tiles() const { return false; }
  virtual std::unique_ptr<Executable> share_tiles(std::vector<TileMember> /*members*/, Sym /*length*/) {
    return nullptr;
  }
  /// Whether several threads may run its executables at once.
  virtual bool is_thread_safe() const { return false; }
  /// Makes a graph's executables runnable, together. Returns how many kernels it had to compile.
  virtual size_t build(c10::ArrayRef<Executable*> /*executables*/) { return 0; }
  /// Compiles the executables that `build` has left to be interpreted, and returns the same.
  virtual size_t build_the_rest() { return 0; }
  /// A codegen that gives the same bits, needs no `build` and is thread-safe, or null. If there is one, it runs the ops
  /// of graphs that have no plan, and plans are made on the threads that need them.
  virtual Codegen* for_single_ops() { return nullptr; }

 private:
  friend Codegen& find_codegen(const std::string& name, TargetKind target);
  const TargetModel* registered_model_ = &cpu_model();
};

/// Calls `build_the_rest` on each codegen that is in use, and returns the total.
size_t build_all_kernels();

/// Returns true, so that it can initialise a static.
bool register_codegen(const std::string& name, TargetKind target, std::function<std::unique_ptr<Codegen>()> make);

/// The one instance of a codegen. Throws for an unknown name, or one of the other target, listing the good ones.
Codegen& find_codegen(const std::string& name, TargetKind target);

}  // namespace braid
