#include "backend/record/loan.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/zeros.h>

#include "backend/record/recorder.h"
#include "backend/record/sparse_parts.h"
#include "backend/record/watcher.h"
#include "backend/record/work.h"
#include "backend/storage/awaited_storage.h"
#include "backend/storage/rearranged.h"
#include "backend/target/backing.h"
#include "backend/target/out_of_memory.h"
#include "ops/tensor_lists.h"
#include "ops/torch_releases.h"

namespace braid {
namespace {

/// If a borrower's result has a storage this many times its own size, as a row of a table does, only its own bytes are
/// copied.
constexpr int64_t kMostStoragePerResult = 8;
/// Searching this many tensors takes less time than keeping an index of them.
constexpr size_t kMostSearched = 16;

c10::Storage allocate_making_room(int64_t bytes) {
  c10::Storage memory;
  retrying_out_of_memory([&] { memory = target().allocate(bytes); });
  return memory;
}

c10::Storage keep_plain(LazyBuffer& buffer, const c10::Storage& rearranged) {
  c10::Storage memory = plain_memory(rearranged);
  const RecorderLock lock;
  if (buffer.backing.is_alias_of(rearranged)) buffer.backing = memory;
  return memory;
}

/// The buffer's memory, after the work that has any bearing on the intent.
c10::Storage settled_memory(LazyBuffer& buffer, Intent intent, const char* reason) {
  Contents found;
  clear_obstacles(Pauses::Yes, [&] {
    if (Obstacle pending = claim_against(buffer, /*writes=*/intent != Intent::Read, nullptr, reason)) return pending;
    if (intent == Intent::Replace) buffer.failure = nullptr;
    if (intent != Intent::Read) buffer.forget_values();
    found = buffer;
    return Obstacle();
  });
  if (found.failure) std::rethrow_exception(found.failure);
  if (found.backing) return is_rearranged(found.backing) ? keep_plain(buffer, found.backing) : std::move(found.backing);
  const BackingScope scope;
  c10::Storage memory = allocate_making_room(buffer.bytes);
  const RecorderLock lock;
  if (!buffer.backing) buffer.backing = std::move(memory);
  return buffer.backing;
}

/// A tensor with the metadata of another, on a storage of the other device.
at::Tensor tensor_like(const at::Tensor& tensor, c10::Storage storage) {
  if (!tensor.is_nested()) return tensor_on(std::move(storage), Layout::of(tensor), tensor.storage_offset());
  const at::native::NestedTensorImpl& nested = *at::native::get_nested_tensor_impl(tensor);
  const auto elements = static_cast<int64_t>(storage.nbytes() / tensor.itemsize());
  return at::detail::make_tensor<at::native::NestedTensorImpl>(
      tensor_on(std::move(storage), {tensor.scalar_type(), {elements}, {1}}, 0), nested.get_nested_sizes(),
      nested.get_nested_strides(), nested.get_storage_offsets());
}

c10::Storage copy_of_bytes(const c10::Storage& memory, int64_t start, int64_t bytes) {
  const BackingScope scope;
  c10::Storage copy = allocate_making_room(bytes);
  const Layout raw{c10::kByte, {bytes}, {1}};
  tensor_on(copy, raw, 0).copy_(tensor_on(memory, raw, start));
  return copy;
}

/// The same tensor on a copy of just the bytes that it reaches, if those are few of its storage's.
at::Tensor without_idle_storage(const at::Tensor& result) {
  if (result.is_nested()) return result;
  const Layout layout = Layout::of(result);
  const int64_t bytes = layout.storage_bytes();
  if (std::cmp_less_equal(result.storage().nbytes(), kMostStoragePerResult * bytes)) return result;
  const int64_t start = result.storage_offset() * static_cast<int64_t>(result.itemsize());
  return tensor_on(copy_of_bytes(result.storage(), start, bytes), layout, 0);
}

void set_backing(const c10::Storage& storage, c10::Storage memory) {
  const RecorderLock lock;
  buffer_of(*storage.unsafeGetStorageImpl()).backing = std::move(memory);
}

}  // namespace

Loan::Loan(Borrower borrower, const char* reason, c10::function_ref<std::string()> describe)
    : borrower_(borrower), reason_(reason) {
  if (Watcher* watcher = Watcher::current()) watcher->refuse(describe());
}

c10::Storage Loan::show(const c10::Storage& storage, c10::Storage memory) const {
  bool is_exported = false;
  std::shared_ptr<const void> lease;
  {
    const RecorderLock lock;
    const LazyBuffer& buffer = buffer_of(*storage.unsafeGetStorageImpl());
    is_exported = buffer.is_exported();
    lease = buffer.lease.lock();
  }
  if (borrower_ != Borrower::CustomOp && !is_exported) return memory;
  if (const Lent* lent = find(storage.unsafeGetStorageImpl())) return lent->memory;
  // A second storage on the same bytes, which keeps the first alive and out of sight.
  struct Hidden {
    c10::Storage memory;
    std::shared_ptr<const void> lease;
  };
  c10::DataPtr bytes(
      memory.mutable_data(), new Hidden{memory, std::move(lease)},
      [](void* context) { delete static_cast<Hidden*>(context); }, memory.device());
  return {c10::Storage::use_byte_size_t(), memory.nbytes(), std::move(bytes), target().allocator(),
          /*resizable=*/!is_exported};
}

at::Tensor Loan::lend(const at::Tensor& tensor, Intent intent) {
  if (!tensor.is_privateuseone()) return tensor;
  return has_sparse_layout(tensor) ? lend_sparse(tensor, intent) : lend_dense(tensor, intent);
}

at::Tensor Loan::lend_sparse(const at::Tensor& tensor, Intent intent) {
  const bool is_written = intent != Intent::Read;
  torch::jit::Stack parts = parts_of(tensor);
  for (c10::IValue& part : parts) part = lend_dense(part.toTensor(), is_written ? Intent::Write : Intent::Read);
  for (LentSparse& lent : lent_sparse_) {
    if (!lent.braid.is_same(tensor)) continue;
    lent.is_written = lent.is_written || is_written;
    return lent.backing;
  }
  return lent_sparse_.emplace_back(LentSparse{tensor, sparse_like(tensor, parts), is_written}).backing;
}

at::Tensor Loan::lend_dense(const at::Tensor& tensor, Intent intent) {
  if (tensor._is_zerotensor()) {
    const BackingScope scope;
    return at::zeros(tensor.sizes(), tensor.options().device(target().device()));
  }
  // No later flush can move this memory: that takes a write, and no pending work writes it now.
  c10::Storage memory = settled_memory(buffer_of(*tensor.unsafeGetTensorImpl()), intent, reason_);
  // Ops ask whether `out` is one of their inputs.
  if (const Lent* known = find(tensor.unsafeGetTensorImpl())) {
    Lent& lent = lent_[known - lent_.data()];
    lent.is_written = lent.is_written || intent != Intent::Read;
    return lent.backing;
  }
  if (!tensor.is_nested()) check_fits_storage(*tensor.unsafeGetTensorImpl(), static_cast<int64_t>(memory.nbytes()));
  memory = show(tensor.storage(), std::move(memory));
  add({tensor, tensor_like(tensor, memory), tensor.storage(), memory, memory.data(), memory.nbytes(),
       intent != Intent::Read});
  return lent_.back().backing;
}

const Loan::Lent* Loan::find(const void* object) const {
  if (lent_.size() > kMostSearched) {
    const auto place = places_.find(object);
    return place != places_.end() ? &lent_[place->second] : nullptr;
  }
  const auto* found =
      std::ranges::find_if(lent_, [&](const Lent& lent) { return std::ranges::count(lent.objects(), object) > 0; });
  return found == lent_.end() ? nullptr : found;
}

void Loan::add(Lent lent) {
  lent_.push_back(std::move(lent));
  if (lent_.size() <= kMostSearched) return;
  for (size_t k = places_.empty() ? 0 : lent_.size() - 1; k < lent_.size(); ++k) {
    for (const void* object : lent_[k].objects()) places_.emplace(object, k);
  }
}

c10::Storage Loan::make_own(c10::Storage memory) const {
  if (borrower_ == Borrower::Aten) return memory;
  // Memory from NumPy, DLPack or from_blob cannot be resized, and has an owner that PyTorch does not count.
  const bool is_allocators = memory.resizable() && memory.allocator() == target().allocator();
  if (!is_allocators || !is_last_reference(memory))
    return copy_of_bytes(memory, 0, static_cast<int64_t>(memory.nbytes()));
  // Moves the memory to a new storage, so that any Python object attached to the old storage dies with that.
  return {c10::Storage::use_byte_size_t(), memory.nbytes(), memory.set_data_ptr(c10::DataPtr(nullptr, memory.device())),
          target().allocator(), /*resizable=*/true};
}

void Loan::update_written() {
  for (const Lent& lent : lent_) {
    if (!lent.is_written || lent.braid.is_nested()) continue;
    c10::TensorImpl& impl = *lent.braid.unsafeGetTensorImpl();
    const c10::Storage& memory = lent.backing.storage();
    if (!memory.is_alias_of(lent.memory)) {
      torch::jit::Stack moved{tensor_on(memory, {c10::kByte, {static_cast<int64_t>(memory.nbytes())}, {1}}, 0)};
      adopt(moved);
      impl.set_storage_keep_dtype(moved[0].toTensor().storage());
    } else if (memory.data() != lent.address || memory.nbytes() != lent.bytes) {
      if (memory.nbytes() > lent.storage.nbytes()) {
        lent.storage.set_data_ptr_noswap(allocate_lazy(memory.nbytes()));
        lent.storage.set_nbytes(memory.nbytes());
      }
      set_backing(lent.storage, make_own(memory));
    }
    if (impl.sizes() != lent.backing.sizes() || impl.strides() != lent.backing.strides() ||
        impl.storage_offset() != lent.backing.storage_offset()) {
      impl.set_sizes_and_strides(lent.backing.sizes(), lent.backing.strides(), lent.backing.storage_offset());
    }
    impl._set_conj(lent.backing.is_conj());
    impl._set_neg(lent.backing.is_neg());
  }
  for (const LentSparse& lent : lent_sparse_) {
    if (!lent.is_written) continue;
    torch::jit::Stack parts = parts_of(lent.backing);
    adopt(parts);
    set_parts(lent.braid, lent.backing, parts);
  }
}

void Loan::adopt(torch::jit::Stack& values) const {
  struct Newcomer {
    c10::Storage storage, memory;
  };
  std::unordered_map<const c10::StorageImpl*, Newcomer> newcomers;
  const auto storage_for = [&](const c10::Storage& memory) {
    if (const Lent* lent = lent_on(memory)) return lent->storage;
    Newcomer& newcomer = newcomers[memory.unsafeGetStorageImpl()];
    if (!newcomer.storage) newcomer = {new_lazy_storage(static_cast<int64_t>(memory.nbytes())), memory};
    return newcomer.storage;
  };
  const auto dense_to_braid = [&](const at::Tensor& result) {
    if (const Lent* lent = find(result.unsafeGetTensorImpl()); lent != nullptr && lent->is_written) return lent->braid;
    const bool is_anothers = borrower_ != Borrower::Aten && lent_on(result.storage()) == nullptr;
    const at::Tensor backing = is_anothers ? without_idle_storage(result) : result;
    return tensor_like(backing, storage_for(backing.storage()));
  };
  const auto to_braid = [&](const at::Tensor& result) {
    if (result.device() != target().device()) return result;
    if (!has_sparse_layout(result)) return dense_to_braid(result);
    for (const LentSparse& lent : lent_sparse_) {
      if (lent.is_written && lent.backing.is_same(result)) return lent.braid;
    }
    torch::jit::Stack parts = parts_of(result);
    for (c10::IValue& part : parts) part = dense_to_braid(part.toTensor());
    return sparse_like(result, parts);
  };
  for (c10::IValue& value : values) value = map_tensors(value, to_braid);
  // Only now that the backing tensors are gone do the reference counts show who else holds their memory.
  for (auto& [impl, newcomer] : newcomers) set_backing(newcomer.storage, make_own(std::move(newcomer.memory)));
}

void Loan::return_at(c10::Event done) const {
  const auto arrival = std::make_shared<Arrival>(std::move(done));
  const RecorderLock lock;
  for (const Lent& lent : lent_) {
    LazyBuffer& buffer = buffer_of(*lent.storage.unsafeGetStorageImpl());
    if (buffer.claims.empty() && buffer.backing.is_alias_of(lent.memory)) {
      buffer.backing = awaited_storage(lent.memory, arrival);
    } else {
      arrival->await();
    }
  }
}

Transfer::Transfer(c10::Storage storage) : storage_(std::move(storage)) {
  const RecorderLock lock;
  ++buffer_of(*storage_.unsafeGetStorageImpl()).transfers;
}

Transfer::~Transfer() {
  const RecorderLock lock;
  LazyBuffer& buffer = buffer_of(*storage_.unsafeGetStorageImpl());
  buffer.transfers = std::max(buffer.transfers - 1, 0);  // a resized storage has a new buffer
}

}  // namespace braid
