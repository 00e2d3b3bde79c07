#include "lowering/codegen/cpu/kernel_code.h"

#include <algorithm>

namespace braid {
namespace {

/// Takes out of a kernel all that its code does not depend on: which buffers it uses and where, and which of the plan's
/// symbols its sizes are. What is left goes into a text that is equal for kernels with the same code.
class Abstraction {
 public:
  Abstraction(te::Kernel& kernel, const CpuSchedule& schedule) {
    const te::AxisRoles roles(kernel, schedule.lane_axis);
    const int outermost = roles.outer.empty() || !schedule.patched.empty() ? -1 : roles.outer[0];
    add(std::ssize(kernel.axes), std::ssize(kernel.accesses), std::ssize(kernel.sizes), std::ssize(kernel.exprs));
    for (int axis = 0; axis < std::ssize(kernel.axes); ++axis) {
      add(kernel.axes[axis].reduced);
      const bool is_free = axis == outermost || (axis == schedule.lane_axis && schedule.takes_any_length);
      replace(kernel.axes[axis].size, is_free);
    }
    for (te::Access& access : kernel.accesses) replace(access);
    for (Sym& size : kernel.sizes) replace(size);
    for (const te::Expr& expr : kernel.exprs)
      add(expr.op, expr.type, expr.args[0], expr.args[1], expr.args[2], expr.payload);
    for (const te::Store& store : kernel.stores) add(store.access, store.value);
    description += c10::str(schedule, ' ', schedule.kept_length);
    kernel.positions.clear();
  }

  std::string description;
  std::vector<Sym> symbols;
  Tape tape;

 private:
  template <class... Numbers>
  void add(Numbers... numbers) {
    (description.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
  }

  /// A free size gets a symbol to itself, even if it is constant.
  void replace(Sym& size, bool is_free = false) {
    if (size.is_constant() && !is_free) return add(false, size.hint());
    auto found = std::ranges::find_if(symbols, [&](const Sym& known) { return !is_free && known.identical(size); });
    if (found == symbols.end()) found = symbols.insert(found, size);
    add(true, found - symbols.begin());
    size = tape.symbol(found - symbols.begin(), size.hint());
  }

  void replace(te::Access& access) {
    if (access.buffer >= 0) {
      auto found = std::ranges::find(buffers_, access.buffer);
      if (found == buffers_.end()) found = buffers_.insert(found, access.buffer);
      access.buffer = static_cast<int>(found - buffers_.begin());
      access.offset = 0;
    }
    access.gather_step = access.is_gathered() ? 1 : 0;
    access.gather_reach = 0;
    add(access.buffer, access.dtype, access.is_gathered());
    replace(access.offset, /*is_free=*/access.buffer < 0);
    for (Sym& stride : access.strides) replace(stride);
  }

  std::vector<int> buffers_;
};

}  // namespace

KernelCode::Printed KernelCode::print() const {
  Printed printed{.tape = symbols_};
  const Tape::Scope scope(printed.tape);
  printed.source = print_cpu_source(kernel, schedule);
  return printed;
}

KernelBinding::KernelBinding(te::Kernel kernel, const CpuSchedule& schedule, SharedCodes<KernelCode>& codes) {
  Abstraction abstraction(kernel, schedule);
  code = codes.find_or_make(abstraction.description, [&] {
    return std::make_shared<KernelCode>(std::move(kernel), schedule, std::move(abstraction.tape));
  });
  symbols = std::move(abstraction.symbols);
}

}  // namespace braid
