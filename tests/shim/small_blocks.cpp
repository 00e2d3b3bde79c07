// Codegens named "<other>-in-blocks", which stream tensors of a few hundred bytes. With them, small tests go through
// the loops that users meet only at many megabytes.

#include "lowering/codegen/codegen.h"

namespace braid {
namespace {

TargetModel in_miniature(TargetModel model) {
  constexpr int64_t kWideBytes = 256;
  CostModel& costs = model.costs;
  costs.memory.negligible_bytes = kWideBytes;
  costs.memory.bytes_worth_overwriting = costs.caches.fewest_bytes_appended_to = 0;
  costs.streaming.wide_bytes = costs.streaming.bytes_worth_time = kWideBytes;
  costs.streaming.block_bytes = kWideBytes / 2;
  costs.streaming.largest_block_bytes = 8 * kWideBytes;
  costs.streaming.enough_rows = costs.streaming.row_unit = 2;
  costs.recomputing.huge_bytes = costs.recomputing.peak_worth_lowering = kWideBytes;
  costs.recomputing.smallest_activation_bytes = kWideBytes;
  costs.recomputing.fewest_idle_steps = 2;
  return model;
}

class InSmallBlocks final : public Codegen {
 public:
  explicit InSmallBlocks(Codegen& inner) : inner_(inner), model_(in_miniature(inner.model())) {}

  const TargetModel& model() const override { return model_; }
  te::Kernel prepare(te::Kernel kernel) override { return inner_.prepare(std::move(kernel)); }
  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override { return inner_.generate(kernel); }
  bool makes_epilogues() const override { return inner_.makes_epilogues(); }
  std::unique_ptr<Executable> generate_epilogue(const te::Kernel& kernel) override {
    return inner_.generate_epilogue(kernel);
  }
  bool combines_kernels() const override { return inner_.combines_kernels(); }
  std::unique_ptr<Executable> combine(std::vector<WaveMember> members) override {
    return inner_.combine(std::move(members));
  }
  bool is_thread_safe() const override { return inner_.is_thread_safe(); }
  size_t build(c10::ArrayRef<Executable*> executables) override { return inner_.build(executables); }

 private:
  Codegen& inner_;
  TargetModel model_;
};

bool register_in_blocks(const std::string& name, TargetKind target) {
  return register_codegen(name + "-in-blocks", target,
                          [=] { return std::make_unique<InSmallBlocks>(find_codegen(name, target)); });
}

const bool small_blocks_are_registered =
    register_in_blocks("interp", TargetKind::Cpu) && register_in_blocks("cpu", TargetKind::Cpu) &&
    register_in_blocks("cpu-tiles", TargetKind::Cpu) && register_in_blocks("cuda-shim", TargetKind::Cpu) &&
    register_in_blocks("cuda", TargetKind::Cuda);

}  // namespace
}  // namespace braid
