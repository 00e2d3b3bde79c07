#pragma once

#include "lowering/tensorexpr/rewrite.h"
#include "lowering/tensorexpr/term.h"

namespace braid::test {

/// Writes small kernels by hand.
struct KernelWriter {
  KernelWriter(std::initializer_list<te::Axis> axes) { kernel.axes = axes; }

  te::Term load(int buffer, const Syms& strides, Sym offset = 0, te::DType dtype = te::DType::Float) {
    const int access = kernel.add_access({buffer, dtype, offset, strides});
    return {&kernel, kernel.add({te::Op::Load, te::compute_type(dtype), {-1, -1, -1}, access})};
  }
  void store(int buffer, const Syms& strides, te::Term value, Sym offset = 0, te::DType dtype = te::DType::Float) {
    kernel.stores.push_back({kernel.add_access({buffer, dtype, offset, strides}), te::cast(value, dtype).id});
  }
  te::Kernel finish() const { return te::normalize(kernel); }

  te::Kernel kernel;
};

}  // namespace braid::test
