// The "cpu" codegen: vectorised C++ from the system compiler, run on ATen's thread pool.

#include "lowering/codegen/cpu/cpu.h"

#include <ATen/ceil_div.h>
#include <c10/core/CPUAllocator.h>

#include <numeric>

#include "lowering/codegen/build/host_compiler.h"
#include "lowering/codegen/cpu/cpu_source.h"
#include "lowering/codegen/cpu/instruction_set.h"
#include "lowering/codegen/cpu/threads.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

/// Simple instructions at each point, which says when threads pay.
int64_t compute_per_point(const te::Kernel& kernel, const CostModel::CpuThreads& costs) {
  int64_t compute = std::ssize(kernel.stores) * costs.access_compute;
  for (const te::Expr& expr : kernel.exprs) {
    compute += te::traits(expr.op).cost;
    if (expr.reads_memory()) compute += costs.access_compute;
  }
  return compute;
}

class CpuKernel final : public Executable {
 public:
  CpuKernel(const te::Kernel& kernel, const CpuSchedule& schedule, const CostModel::CpuThreads& costs)
      : source_(print_cpu_source(kernel, schedule)),
        costs_(costs),
        compute_per_point_(compute_per_point(kernel, costs)),
        tile_(schedule.tile) {
    for (const te::Access& access : kernel.accesses) {
      const bool moves = !kernel.axes.empty() && access.moves_along(kernel.axes.size() - 1);
      if (access.buffer >= 0) column_bytes_.push_back(moves ? static_cast<int64_t>(c10::elementSize(access.dtype)) : 0);
    }
  }

  HostCompiler::Job job() { return {&source_.text, &entry_, &library_}; }
  std::string source() const override { return source_.text; }

  Threading threading(c10::IntArrayRef values) const override { return threading_of(divide(values).threads); }

  void run(const Launch& launch) const override {
    for (Progress progress; !run_slice(launch, progress);) continue;
  }

  bool run_slice(const Launch& launch, Progress& progress) const override {
    const Sizes sizes = sizes_in(launch);
    const Division division = divide(launch.values);
    const int64_t items = division.items, splits = division.splits, tasks = items * splits;
    if (splits > 1 && progress.slices_done == 0)
      progress.memory = c10::GetCPUAllocator()->allocate(tasks * source_.partial_bytes);
    const auto call = [&](int64_t begin, int64_t end, int64_t split) {
      reinterpret_cast<CpuEntry>(entry_)(launch.pointers.data(), sizes.data(), launch.scalars, begin, end, split,
                                         splits, static_cast<char*>(progress.memory.get()));
    };
    const int64_t slice_tasks = at::ceil_div(tasks, division.slices), first = slice_tasks * progress.slices_done++;
    share_out(std::min(slice_tasks, tasks - first), division.threads, [&](int64_t begin, int64_t end) {
      // The items count faster than the splits.
      for (int64_t task = first + begin, count = 0; task < first + end; task += count) {
        count = std::min(first + end - task, items - task % items);
        call(task % items, task % items + count, task / items);
      }
    });
    if (first + slice_tasks < tasks) return false;
    if (splits > 1) call(0, items, splits);
    return true;
  }

  /// No wider than a tile, each row is one work item.
  void run_part(const Launch& launch, const Part& part) const override {
    Sizes sizes = sizes_in(launch);
    c10::SmallVector<void*, 16> pointers(launch.pointers.size());
    for (int64_t done = 0; done < part.columns; done += tile_) {
      sizes[0] = std::min(tile_, part.columns - done);
      for (size_t k = 0; k < pointers.size(); ++k)
        pointers[k] = static_cast<char*>(launch.pointers[k]) + (part.first_column + done) * column_bytes_[k];
      reinterpret_cast<CpuEntry>(entry_)(pointers.data(), sizes.data(), launch.scalars, part.first_row,
                                         part.first_row + part.rows, 0, 1, nullptr);
    }
  }

 private:
  using Sizes = c10::SmallVector<int64_t, 8>;

  /// A task is one split of one item. The division depends on the sizes and the number of threads alone.
  struct Division {
    int64_t items, splits = 1, threads = 1, slices = 1;
  };

  Division divide(c10::IntArrayRef values) const {
    Division division{source_.items.in(values)};
    const int64_t compute = source_.points.in(values)*compute_per_point_;
    division.threads = threads_for(compute, costs_.compute_per_thread);
    division.slices = std::max<int64_t>(compute / (division.threads * costs_.compute_between_pauses), 1);
    const int64_t shares = division.threads * division.slices;
    if (shares > 1 && division.items < costs_.fewest_items_per_thread * shares)
      division.splits = std::min(shares / std::gcd(shares, division.items), source_.max_splits.in(values));
    const int64_t tasks = division.items * division.splits;
    division.slices = std::clamp<int64_t>(tasks / division.threads, 1, division.slices);
    return division;
  }

  Sizes sizes_in(const Launch& launch) const {
    Sizes sizes;
    for (const Sym& size : source_.sizes) sizes.push_back(size.in(launch.values));
    return sizes;
  }

  CpuSource source_;
  CostModel::CpuThreads costs_;
  int64_t compute_per_point_, tile_;
  /// For each pointer of an epilogue, how far it moves from one column to the next.
  std::vector<int64_t> column_bytes_;
  void* entry_ = nullptr;
  std::shared_ptr<void> library_;
};

std::vector<std::string> compiler_flags() {
  // Reading the symbols of the C++ library would take the linker as long as compiling a kernel does.
  std::vector<std::string> flags{"-O2",
                                 "-fno-tree-vectorize",
                                 "-fno-math-errno",
                                 "-fno-trapping-math",
                                 "-fno-exceptions",
                                 "-nodefaultlibs",
                                 "-lm",
                                 "-lmvec",
                                 "-lc",
                                 "-lgcc_s"};
  if (instruction_set() >= InstructionSet::Avx2) flags.insert(flags.end(), {"-march=haswell"});
  if (instruction_set() == InstructionSet::Avx512)
    flags.insert(flags.end(), {"-march=skylake-avx512", "-mprefer-vector-width=512"});
  return flags;
}

/// Eager takes a Float to a byte through a Long. A Float too large for an Int is a multiple of 256, and x86 turns it
/// into one too, so an Int gives the same byte with twice the lanes.
te::Kernel skip_long_before_byte(const te::Kernel& kernel) {
  te::Kernel result = te::with_same_axes(kernel);
  const auto cast_source = [&](int id, te::DType from) {
    const int source = id >= 0 && result.exprs[id].op == te::Op::Cast ? result.exprs[id].args[0] : -1;
    return source >= 0 && result.exprs[source].type == from ? source : -1;
  };
  const auto shorten = [&](const te::Expr& expr) -> std::optional<int> {
    if (expr.op != te::Op::Narrow || static_cast<te::DType>(expr.payload) != c10::kByte) return std::nullopt;
    const int real = cast_source(cast_source(expr.args[0], c10::kLong), c10::kFloat);
    if (real < 0) return std::nullopt;
    return te::cast(te::widen({&result, real}, c10::kInt), c10::kByte).id;
  };
  te::Import{.replace = shorten}.stores(result, kernel);
  return result;
}

class CpuCodegen final : public Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override {
    kernel = te::expand_intrinsics(skip_long_before_byte(kernel), {te::Op::Sigmoid, te::Op::Rsqrt});
    return te::move_as_bits(std::move(kernel), {c10::kHalf, c10::kBFloat16});
  }

  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override {
    return generate_for_cpu(kernel, choose_cpu_schedule(kernel, model().costs), model().costs);
  }

  bool makes_epilogues() const override { return true; }
  std::unique_ptr<Executable> generate_epilogue(const te::Kernel& kernel) override {
    return generate_for_cpu(kernel, epilogue_schedule(kernel, model().costs), model().costs);
  }

  bool is_thread_safe() const override { return true; }

  size_t build(c10::ArrayRef<Executable*> executables) override {
    std::vector<HostCompiler::Job> jobs;
    for (Executable* executable : executables) jobs.push_back(static_cast<CpuKernel*>(executable)->job());
    return compiler_.build(jobs);
  }

 private:
  HostCompiler compiler_{kCpuPrelude, compiler_flags()};
};

const bool cpu_is_registered = register_codegen("cpu", TargetKind::Cpu, [] { return std::make_unique<CpuCodegen>(); });

}  // namespace

std::unique_ptr<Executable> generate_for_cpu(const te::Kernel& kernel, const CpuSchedule& schedule,
                                             const CostModel& costs) {
  if (dumping(DumpTopic::Schedule)) dump("cpu schedule", c10::str(schedule, '\n', kernel));
  return std::make_unique<CpuKernel>(kernel, schedule, costs.cpu_threads);
}

}  // namespace braid
