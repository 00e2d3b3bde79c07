#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

/// Backing memory that NumPy, DLPack or another process holds. It stays coherent with the braid tensor because every op
/// on an exported storage runs immediately and in place, as in eager, and because it cannot be resized.
namespace braid {

/// The backing tensor. The storage is exported until the last tensor or array on the result is gone.
at::Tensor export_tensor(const at::Tensor& tensor);
bool is_exported(const c10::Storage& storage);

/// Moves the values to memory that other processes can map, which exports the storage for good.
void share_memory(const c10::Storage& storage);
/// The file descriptor of a shared storage. The storage keeps owning it.
std::optional<int> shared_file_of(const c10::Storage& storage);
/// Maps a shared storage in the receiving process. The caller keeps owning the descriptor.
c10::Storage storage_on_shared_file(int descriptor, int64_t bytes);

}  // namespace braid
