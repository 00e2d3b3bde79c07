// The codegen "closures": it turns float32 arithmetic into C++ closures, and needs no compiler for that.
// Every other kernel goes to Braid's "cpu" codegen. Load this library and set BRAID_CODEGEN=closures.

#include <braid/unstable/codegen.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace {

using braid::Executable;
using braid::Launch;
namespace te = braid::te;

/// The state of a kernel at one point of its loop nest.
struct Point {
  const Launch& launch;
  /// The element that each access touches.
  std::vector<float*> elements;
  /// The value of each expression so far. A double holds any float exactly.
  std::vector<double> values;
};

using Closure = std::function<double(const Point&)>;

const std::map<te::Op, float (*)(float, float)> kFormulas{
    {te::Op::Add, [](float a, float b) { return a + b; }},
    {te::Op::Sub, [](float a, float b) { return a - b; }},
    {te::Op::Mul, [](float a, float b) { return a * b; }},
    {te::Op::Div, [](float a, float b) { return a / b; }},
    {te::Op::Neg, [](float a, float) { return -a; }},
    {te::Op::Exp, [](float a, float) { return std::exp(a); }},
    {te::Op::Tanh, [](float a, float) { return std::tanh(a); }},
    {te::Op::Cast, [](float a, float) { return a; }},
};

/// Empty for an expression that this codegen does not know.
Closure closure_of(const te::Expr& expr) {
  if (expr.op == te::Op::Scalar && expr.type == te::DType::Double) {
    return [index = expr.payload](const Point& at) { return std::bit_cast<double>(at.launch.scalars[index]); };
  }
  if (expr.op == te::Op::Scalar && expr.type == te::DType::Long) {
    // Only a cast to float can read it, and going through a double would round twice.
    return [index = expr.payload](const Point& at) { return static_cast<float>(at.launch.scalars[index]); };
  }
  if (expr.type != te::DType::Float) return {};
  if (expr.op == te::Op::Constant) return [value = expr.constant_value()](const Point&) { return value; };
  if (expr.op == te::Op::Load) return [access = expr.payload](const Point& at) { return *at.elements[access]; };
  if (!kFormulas.contains(expr.op)) return {};
  return [formula = kFormulas.at(expr.op), a = expr.operands().front(), b = expr.operands().back()](const Point& at) {
    return formula(static_cast<float>(at.values[a]), static_cast<float>(at.values[b]));
  };
}

bool is_supported(const te::Kernel& kernel) {
  const auto is_float_memory = [](const te::Access& access) {
    return access.buffer >= 0 && access.dtype == te::DType::Float;
  };
  return !kernel.reduces() && std::ranges::all_of(kernel.accesses, is_float_memory) &&
         std::ranges::all_of(kernel.exprs, [](const te::Expr& expr) { return closure_of(expr) != nullptr; });
}

class ClosureKernel final : public Executable {
 public:
  explicit ClosureKernel(const te::Kernel& kernel) : kernel_(kernel) {
    for (const te::Expr& expr : kernel.exprs) closures_.push_back(closure_of(expr));
  }

  void run(const Launch& launch) const override {
    Point point{launch, {}, std::vector<double>(closures_.size())};
    for (void* pointer : launch.pointers) point.elements.push_back(static_cast<float*>(pointer));
    loop(0, point);
  }

 private:
  // One executable serves many sizes, so they are symbols that each launch gives values.
  void loop(size_t axis, Point& point) const {
    if (axis == kernel_.axes.size()) return compute(point);
    const int64_t size = kernel_.axes[axis].size.in(point.launch.values);
    for (int64_t index = 0; index < size; ++index) {
      loop(axis + 1, point);
      move(axis, 1, point);
    }
    move(axis, -size, point);
  }

  void move(size_t axis, int64_t steps, Point& point) const {
    for (size_t access = 0; access < point.elements.size(); ++access) {
      point.elements[access] += steps * kernel_.accesses[access].strides[axis].in(point.launch.values);
    }
  }

  void compute(Point& point) const {
    for (size_t id = 0; id < closures_.size(); ++id) point.values[id] = closures_[id](point);
    for (const te::Store& store : kernel_.stores) {
      *point.elements[store.access] = static_cast<float>(point.values[store.value]);
    }
  }

  te::Kernel kernel_;
  std::vector<Closure> closures_;
};

class Closures final : public braid::Codegen {
 public:
  te::Kernel prepare(te::Kernel kernel) override { return cpu().prepare(std::move(kernel)); }

  std::unique_ptr<Executable> generate(const te::Kernel& kernel) override {
    if (!is_supported(kernel)) return cpu().generate(kernel);
    if (braid::dumping(braid::DumpTopic::Kernel)) braid::dump("closures", c10::str('\n', kernel));
    return std::make_unique<ClosureKernel>(kernel);
  }

  size_t build(c10::ArrayRef<Executable*> executables) override {
    std::vector<Executable*> others;
    for (Executable* executable : executables) {
      if (dynamic_cast<ClosureKernel*>(executable) == nullptr) others.push_back(executable);
    }
    return cpu().build(others);
  }

 private:
  static Codegen& cpu() { return braid::find_codegen("cpu", braid::TargetKind::Cpu); }
};

const bool is_registered =
    braid::register_codegen("closures", braid::TargetKind::Cpu, [] { return std::make_unique<Closures>(); });

}  // namespace
