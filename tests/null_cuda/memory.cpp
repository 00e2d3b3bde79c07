#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>

#include "captures.h"
#include "values.h"

namespace null_cuda {
namespace {

/// Each of PyTorch's expandable segments reserves more addresses than the device has memory.
constexpr size_t kAddressSpace = size_t{1} << 44;
constexpr size_t kGranule = 2 << 20;

size_t rounded_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

char* address_space() {
  static char* const start = [] {
    void* range = mmap(nullptr, kAddressSpace, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(range != MAP_FAILED, cudaErrorMemoryAllocation);
    return static_cast<char*>(range);
  }();
  return start;
}

/// The first fit, so that addresses come back as they do on a GPU.
char* reserve(size_t bytes) {
  const char* at = address_space() + kGranule - reinterpret_cast<uintptr_t>(address_space()) % kGranule;
  for (const auto& [start, block] : memory().reserved) {
    if (at + bytes <= start) break;
    at = start + rounded_up(block.bytes, kGranule);
  }
  require(is_device_address(at + bytes), cudaErrorMemoryAllocation);
  memory().reserved[at] = {bytes, current_device()};
  return const_cast<char*>(at);
}

void charge(const Block& block) {
  size_t& used = memory().used.at(block.device);
  require(block.bytes <= memory().capacity && used + block.bytes <= memory().capacity, cudaErrorMemoryAllocation);
  used += block.bytes;
  note(count.mallocs, "malloc");
}

/// Waits for the work that may use the block.
Block unmap(const char* start) {
  const auto block = memory().mapped.extract(start);
  require(!block.empty(), cudaErrorInvalidValue);
  finish_all_streams();
  forget_values_at(start, block.mapped().bytes);
  note(count.frees, "free");
  return block.mapped();
}

}  // namespace

Memory& memory() {
  static Memory& only = *new Memory;
  return only;
}

const Blocks::value_type* find(const Blocks& blocks, const void* address) {
  const auto* at = static_cast<const char*>(address);
  auto block = blocks.upper_bound(at);
  if (block == blocks.begin()) return nullptr;
  --block;
  return at < block->first + block->second.bytes ? &*block : nullptr;
}

bool is_device_address(const void* address) {
  return address >= address_space() && address < address_space() + kAddressSpace;
}

void check_device_range(const void* address, size_t bytes) {
  const char* last = static_cast<const char*>(address) + std::max<size_t>(bytes, 1) - 1;
  require(find(memory().mapped, address) != nullptr && find(memory().mapped, last) != nullptr &&
              find(memory().reserved, address) == find(memory().reserved, last),
          cudaErrorInvalidValue);
}

extern "C" {

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return context_call([&] {
    check_unsafe_call();
    *address = nullptr;
    if (bytes == 0) return;
    const Block block{bytes, current_device()};
    charge(block);
    *address = reserve(bytes);
    memory().mapped[static_cast<char*>(*address)] = block;
  });
}

cudaError_t cudaFree(void* address) {
  return context_call([&] {
    if (address == nullptr) return;
    check_unsafe_call();
    const Block block = unmap(static_cast<char*>(address));
    memory().reserved.erase(static_cast<char*>(address));
    memory().used.at(block.device) -= block.bytes;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return context_call([&] {
    *total = memory().capacity;
    *free = *total - std::min(*total, memory().used.at(current_device()));
  });
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  return context_call([&] {
    check_unsafe_call();
    memory().pinned[static_cast<char*>(address)] = {bytes, current_device()};
    note(count.host_allocs, "pin");
  });
}

cudaError_t cudaHostUnregister(void* address) {
  return context_call([&] {
    check_unsafe_call();
    finish_all_streams();
    require(memory().pinned.erase(static_cast<char*>(address)) > 0, cudaErrorInvalidValue);
  });
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags) {
  *address = std::aligned_alloc(kPage, rounded_up(bytes + 1, kPage));
  return cudaHostRegister(*address, bytes, flags);
}

cudaError_t cudaFreeHost(void* address) {
  const cudaError_t error = cudaHostUnregister(address);
  if (error == cudaSuccess) std::free(address);
  return error;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* result, const void* address) {
  return context_call([&] {
    void* pointer = const_cast<void*>(address);
    *result = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId, nullptr, pointer};
    if (const auto* block = find(memory().mapped, address))
      *result = {cudaMemoryTypeDevice, block->second.device, pointer, nullptr};
    if (const auto* block = find(memory().pinned, address))
      *result = {cudaMemoryTypeHost, block->second.device, pointer, pointer};
  });
}

// The driver's virtual memory, which expandable segments use. A handle is the address of a Block.

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wanted*/,
                             unsigned long long /*flags*/) {
  return driver_call([&] { *address = std::bit_cast<CUdeviceptr>(reserve(bytes)); });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t /*bytes*/) {
  return driver_call(
      [&] { require(memory().reserved.erase(std::bit_cast<char*>(address)) > 0, cudaErrorInvalidValue); });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long /*flags*/) {
  return driver_call([&] {
    const Block block{bytes, properties->location.id};
    charge(block);
    *handle = std::bit_cast<CUmemGenericAllocationHandle>(new Block(block));
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return driver_call([&] {
    const auto* block = std::bit_cast<Block*>(handle);
    memory().used.at(block->device) -= block->bytes;
    delete block;
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t /*bytes*/, size_t /*offset*/, CUmemGenericAllocationHandle handle,
                  unsigned long long /*flags*/) {
  return driver_call([&] { memory().mapped[std::bit_cast<char*>(address)] = *std::bit_cast<Block*>(handle); });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return driver_call([&] {
    // Unlike cudaFree, it waits for nothing.
    require(!is_in_unfinished_graph(std::bit_cast<char*>(address), bytes), cudaErrorIllegalAddress);
    for (size_t done = 0; done < bytes;) done += unmap(std::bit_cast<char*>(address) + done).bytes;
  });
}

}  // extern "C"

DOES_NOTHING(cuMemSetAccess)

}  // namespace null_cuda
