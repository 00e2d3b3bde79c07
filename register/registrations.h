#pragma once

#include <torch/library.h>

#include "ops/operator.h"

/// What register/initialize.cpp wires up when the library loads.
namespace braid {

/// A library of kernels for one dispatch key, which lives as long as the process.
torch::Library& library_for(const char* name_space, c10::DispatchKey key);

void register_device();
void register_storage_ops(torch::Library& aten);
void register_copy_ops(torch::Library& aten);
/// Generated from ops/braid_native_functions.yaml.
void register_declared_ops(torch::Library& aten);
void register_foreach(torch::Library& aten, const char* name, const Operator& each);
/// Every other op that has a kernel on the backing device, and a fallback for other namespaces.
void register_boxed_ops(torch::Library& aten);
void register_composites();
void register_einsum();
void register_recurrent_ops();
void register_slice_gradient_ops(torch::Library& aten);
void register_overlap_add(torch::Library& aten);
/// Sparse, nested and quantized tensors.
void register_other_layouts();
void register_autocast();
void register_distributed();
void explain_cuda_backward();
void register_braid_ops();
/// The rest of torch.ops.braid.
void define_archive_ops(torch::Library& library);
void define_build_info_ops(torch::Library& library);
void define_cuda_backward_ops(torch::Library& library);
void define_dlpack_ops(torch::Library& library);
void define_explain_ops(torch::Library& library);
void define_export_ops(torch::Library& library);
void define_program_ops(torch::Library& library);
void hide_own_ops();
void register_python_module();

/// False for an op that the backing device lacks, or that already has a kernel of ours. False too for one that only
/// decomposes there above autograd: taking it over would lose its gradient.
bool is_kernel_op(const char* name);

}  // namespace braid
