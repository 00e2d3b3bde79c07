// The "cpu" codegen: vectorised C++ from the system compiler, run on ATen's thread pool.

#include "lowering/codegen/cpu/cpu.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>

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

  void run(const Launch& launch) const override {
    const Sizes sizes = sizes_in(launch);
    const auto call = [&](int64_t begin, int64_t end, int64_t split, int64_t splits, char* partials) {
      reinterpret_cast<CpuEntry>(entry_)(launch.pointers.data(), sizes.data(), launch.scalars, begin, end, split,
                                         splits, partials);
    };
    const int64_t items = source_.items.in(launch.values);
    const int64_t threads =
        threads_for(source_.points.in(launch.values) * compute_per_point_, costs_.compute_per_thread);
    if (threads == 1) return call(0, items, 0, 1, nullptr);
    const bool has_few_items = items < costs_.fewest_items_per_thread * threads;
    const int64_t splits = has_few_items ? std::min(threads, source_.max_splits.in(launch.values)) : 1;
    if (splits == 1) {
      return share_out(items, (items + threads - 1) / threads,
                       [&](int64_t begin, int64_t end) { call(begin, end, 0, 1, nullptr); });
    }
    const c10::DataPtr memory = c10::GetCPUAllocator()->allocate(items * splits * source_.partial_bytes);
    auto* partials = static_cast<char*>(memory.get());
    share_out(splits, 1, [&](int64_t begin, int64_t end) {
      for (int64_t split = begin; split < end; ++split) call(0, items, split, splits, partials);
    });
    call(0, items, splits, splits, partials);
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
