// The codegen "planted-fault", with which tests show that BRAID_CHECK catches a wrong kernel.

#include "lowering/codegen/codegen.h"

namespace braid {
namespace {

/// Like the "cpu" codegen, but its cosines are sines, and its maxima over an axis are minima.
class PlantedFault final : public Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override {
    for (te::Expr& expr : kernel.exprs) {
      if (expr.op == te::Op::Cos) expr.op = te::Op::Sin;
      if (expr.op == te::Op::ReduceMax) expr.op = te::Op::ReduceMin;
    }
    return sound().prepare(std::move(kernel));
  }

  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override { return sound().generate(kernel); }
  size_t build(c10::ArrayRef<Executable*> executables) override { return sound().build(executables); }

 private:
  static Codegen& sound() { return find_codegen("cpu", TargetKind::Cpu); }
};

const bool planted_fault_is_registered =
    register_codegen("planted-fault", TargetKind::Cpu, [] { return std::make_unique<PlantedFault>(); });

}  // namespace
}  // namespace braid
