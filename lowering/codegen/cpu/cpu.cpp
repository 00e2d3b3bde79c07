// The "cpu" codegen, whose kernels run on ATen's thread pool. They are interpreted a tile at a time until the system's
// compiler has built them. "cpu-tiles" is the same without a compiler.

#include "lowering/codegen/cpu/cpu.h"

#include <ATen/ceil_div.h>
#include <c10/core/CPUAllocator.h>

#include <numeric>

#include "lowering/codegen/build/parallel_build.h"
#include "lowering/codegen/cpu/cpu_compiler.h"
#include "lowering/codegen/cpu/cpu_prologue.h"
#include "lowering/codegen/cpu/shared_tiles.h"
#include "lowering/codegen/cpu/threads.h"
#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid {
namespace {

/// The nanoseconds that one of the interpreter's loops takes beyond its share of a compiled kernel: to start, and for
/// each vector.
constexpr double kLossOfAStart = 20, kLossOfAVector = 0.35;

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
  CpuKernel(const te::Kernel& kernel, const CpuSchedule& schedule, const CostModel::CpuThreads& costs,
            SharedCodes<KernelCode>& codes, bool may_be_compiled)
      : binding_(kernel, schedule, codes),
        work_(kernel, schedule),
        costs_(costs),
        compute_per_point_(compute_per_point(kernel, costs)),
        may_be_compiled_(may_be_compiled) {
    if (dumping(DumpTopic::Schedule)) dump("cpu schedule", c10::str(schedule, '\n', kernel));
    for (const te::Access& access : kernel.accesses) {
      const int64_t stride = kernel.axes.empty() ? 0 : access.strides.back().hint();
      if (access.buffer >= 0) column_bytes_.push_back(stride * static_cast<int64_t>(c10::elementSize(access.dtype)));
      counts_columns_ = counts_columns_ || (access.buffer < 0 && stride != 0);
    }
  }

  const std::shared_ptr<KernelCode>& code() const { return binding_.code; }
  int64_t compute() const { return compute_per_point_; }
  std::string source() const override { return code()->print().source.text; }
  bool is_interpreted() const override { return code()->compiled() == nullptr; }

  Threading threading(c10::IntArrayRef values) const override { return threading_of(divide(values).threads); }

  void run(const Launch& launch) const override {
    for (Progress progress; !run_slice(launch, progress);) continue;
  }

  bool run_slice(const Launch& launch, Progress& progress) const override {
    const Division division = divide(launch.values);
    const int64_t items = division.items, splits = division.splits, tasks = items * splits;
    if (progress.slices_done == 0) {
      if (splits > 1) progress.memory = c10::GetCPUAllocator()->allocate(tasks * work_.partial_bytes);
      progress.is_interpreted = is_interpreted();
      if (progress.is_interpreted) note_interpreted(work_.points.in(launch.values));
    }
    const Sizes sizes = progress.is_interpreted ? symbols_in(launch) : compiled_sizes_in(launch);
    const auto call = [&](int64_t begin, int64_t end, int64_t split) {
      char* const partials = static_cast<char*>(progress.memory.get());
      if (progress.is_interpreted) {
        code()->interpreter.run({launch.pointers, sizes, launch.scalars},
                                {begin, end, split, splits, partials, work_.accumulator_bytes});
      } else {
        entry()(launch.pointers.data(), sizes.data(), launch.scalars, begin, end, split, splits, partials);
      }
    };
    const int64_t slice_tasks = at::ceil_div(tasks, division.slices), first = slice_tasks * progress.slices_done++;
    share_out(std::min(slice_tasks, tasks - first), division.threads, [&](int64_t begin, int64_t end) {
      // Tasks are numbered `split * items + item`.
      for (int64_t task = first + begin, count = 0; task < first + end; task += count) {
        count = std::min(first + end - task, items - task % items);
        call(task % items, task % items + count, task / items);
      }
    });
    if (first + slice_tasks < tasks) return false;
    if (splits > 1) call(0, items, splits);
    return true;
  }

  void run_part(const Launch& launch, const Part& part) const override {
    const int64_t tile = code()->schedule.tile;
    if (is_interpreted() || (counts_columns_ && (part.first_column > 0 || part.columns > tile))) {
      note_interpreted(part.rows * part.columns);
      return code()->interpreter.run({launch.pointers, symbols_in(launch), launch.scalars}, part);
    }
    // No wider than a tile, each row is one work item.
    Sizes sizes = compiled_sizes_in(launch);
    c10::SmallVector<void*, 16> pointers(launch.pointers.size());
    for (int64_t done = 0; done < part.columns; done += tile) {
      sizes[0] = std::min(tile, part.columns - done);
      for (size_t k = 0; k < pointers.size(); ++k)
        pointers[k] = static_cast<char*>(launch.pointers[k]) + (part.first_column + done) * column_bytes_[k];
      entry()(pointers.data(), sizes.data(), launch.scalars, part.first_row, part.first_row + part.rows, 0, 1, nullptr);
    }
  }

 private:
  using Sizes = c10::SmallVector<int64_t, 8>;

  /// A task is one split of one item. The division depends on the sizes and the number of threads alone.
  struct Division {
    int64_t items, splits = 1, threads = 1, slices = 1;
  };

  Division divide(c10::IntArrayRef values) const {
    Division division{work_.items.in(values)};
    const int64_t compute = work_.points.in(values)*compute_per_point_;
    division.threads = threads_for(compute, costs_.compute_per_thread);
    division.slices = std::max<int64_t>(compute / (division.threads * costs_.compute_between_pauses), 1);
    const int64_t shares = division.threads * division.slices;
    if (shares > 1 && division.items < costs_.fewest_items_per_thread * shares)
      division.splits = std::min(shares / std::gcd(shares, division.items), work_.max_splits.in(values));
    const int64_t tasks = division.items * division.splits;
    division.slices = std::clamp<int64_t>(tasks / division.threads, 1, division.slices);
    return division;
  }

  Sizes symbols_in(const Launch& launch) const {
    Sizes symbols;
    for (const Sym& symbol : binding_.symbols) symbols.push_back(symbol.in(launch.values));
    return symbols;
  }

  // These two assume that it has been compiled.
  CpuEntry entry() const { return reinterpret_cast<CpuEntry>(code()->compiled()->entry); }
  Sizes compiled_sizes_in(const Launch& launch) const {
    const KernelCode::Printed& compiled = *code()->compiled();
    thread_local std::vector<int64_t> values;
    compiled.tape.evaluate(symbols_in(launch), values);
    Sizes sizes;
    for (const Sym& size : compiled.source.sizes) sizes.push_back(size.in(values));
    return sizes;
  }

  void note_interpreted(int64_t points) const {
    if (!may_be_compiled_) return;
    const double vectors = static_cast<double>(points) / static_cast<double>(tiles::loops().lanes);
    const double loss_of_a_loop = kLossOfAStart + vectors * kLossOfAVector;
    cpu_compiler::note_loss(
        code(), static_cast<int64_t>(static_cast<double>(code()->interpreter.loops_per_point()) * loss_of_a_loop));
  }

  KernelBinding binding_;
  CpuWork work_;
  CostModel::CpuThreads costs_;
  int64_t compute_per_point_;
  bool may_be_compiled_;
  /// For each pointer of an epilogue, how far it moves from one column to the next.
  std::vector<int64_t> column_bytes_;
  /// Whether an Op::Index varies along the columns. Compiled code counts from the first column that it is given.
  bool counts_columns_ = false;
};

/// Eager converts a Float to a byte through a Long. A Float too large for an Int is a multiple of 256, and so is the
/// Int that x86 converts it to. So going through an Int gives the same byte, with twice the lanes.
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

te::Kernel without_missing_ops(const te::Kernel& kernel) {
  return te::expand_intrinsics(kernel, {te::Op::Sigmoid, te::Op::Rsqrt});
}

void append_codes_of(const Executable& executable, cpu_compiler::Codes& codes) {
  if (const auto* joint = dynamic_cast<const SharedTiles*>(&executable)) {
    for (const TileMember& member : joint->members()) append_codes_of(*member.executable, codes);
  } else if (const auto* prologue = dynamic_cast<const CpuPrologue*>(&executable)) {
    if (prologue->code()) return codes.push_back(prologue->code());
    for (const Executable* ordinary : prologue->ordinary_kernels()) append_codes_of(*ordinary, codes);
  } else {
    codes.push_back(static_cast<const CpuKernel&>(executable).code());
  }
}

class TilesCodegen : public Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override {
    return te::move_as_bits(without_missing_ops(skip_long_before_byte(kernel)), {c10::kHalf, c10::kBFloat16});
  }

  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override {
    return generate(kernel, choose_cpu_schedule(kernel, model().costs));
  }
  virtual std::unique_ptr<Executable> generate(const te::Kernel& kernel, const CpuSchedule& schedule) {
    return std::make_unique<CpuKernel>(kernel, schedule, model().costs.cpu_threads, codes_, /*may_be_compiled=*/false);
  }

  bool makes_epilogues() const override { return true; }
  std::unique_ptr<Executable> generate_epilogue(const te::Kernel& kernel) override {
    return generate(kernel, epilogue_schedule(kernel, model().costs));
  }

  bool makes_prologues() const override { return true; }
  std::unique_ptr<PrologueExecutable> generate_prologue(const Prologue& given, c10::IntArrayRef scalars) override {
    Prologue prologue = given;
    prologue.formula.kernel = without_missing_ops(given.formula.kernel);
    return std::make_unique<CpuPrologue>(prologue, scalars, *this, prologue_codes());
  }

  bool shares_tiles() const override { return true; }
  std::unique_ptr<Executable> share_tiles(std::vector<TileMember> members, Sym length) override {
    int64_t compute = 0;
    for (const TileMember& member : members) compute += static_cast<const CpuKernel&>(*member.executable).compute();
    return std::make_unique<SharedTiles>(std::move(members), length, compute, model().costs);
  }

  bool is_thread_safe() const override { return true; }
  Codegen* for_single_ops() override;

 protected:
  virtual SharedCodes<PrologueCode>* prologue_codes() { return nullptr; }

  SharedCodes<KernelCode> codes_;
};

/// One op gains little from a compiler, and nothing from streaming.
class SingleOpCodegen final : public TilesCodegen {
 public:
  SingleOpCodegen() { model_.costs.streaming.wide_bytes = model_.costs.recomputing.peak_worth_lowering = INT64_MAX; }
  const TargetModel& model() const override { return model_; }

 private:
  TargetModel model_ = cpu_model();
};

Codegen* TilesCodegen::for_single_ops() {
  static auto* const instance = new SingleOpCodegen;  // leaked: tensors may flush during exit
  return instance;
}

class CpuCodegen final : public TilesCodegen {
 public:
  using TilesCodegen::generate;
  std::unique_ptr<Executable> generate(const te::Kernel& kernel, const CpuSchedule& schedule) override {
    return std::make_unique<CpuKernel>(kernel, schedule, model().costs.cpu_threads, codes_, /*may_be_compiled=*/true);
  }

  size_t build(c10::ArrayRef<Executable*> executables) override {
    if (options().compile != CompileMode::Sync && !CompilingAtOnce::is_wanted()) return 0;
    cpu_compiler::Codes codes;
    for (Executable* executable : executables) append_codes_of(*executable, codes);
    return cpu_compiler::compile_now(std::move(codes));
  }

  size_t build_the_rest() override {
    cpu_compiler::Codes codes;
    codes_.append_all_to(codes);
    prologue_codes_.append_all_to(codes);
    return cpu_compiler::compile_now(std::move(codes));
  }

 private:
  SharedCodes<PrologueCode>* prologue_codes() override { return &prologue_codes_; }

  SharedCodes<PrologueCode> prologue_codes_;
};

const bool cpu_is_registered =
    register_codegen("cpu", TargetKind::Cpu, [] { return std::make_unique<CpuCodegen>(); }) &&
    register_codegen("cpu-tiles", TargetKind::Cpu, [] { return std::make_unique<TilesCodegen>(); });

}  // namespace

std::unique_ptr<Executable> generate_for_cpu(Codegen& codegen, const te::Kernel& kernel, const CpuSchedule& schedule) {
  return dynamic_cast<TilesCodegen&>(codegen).generate(kernel, schedule);
}

}  // namespace braid
