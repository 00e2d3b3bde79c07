#pragma once

#include <array>
#include <cstddef>
#include <map>

#include "api.h"

/// Device memory is a range of addresses with no access, so the host faults on any read of it.
namespace null_cuda {

constexpr size_t kPage = 4096;

struct Block {
  size_t bytes;
  int device;
};
using Blocks = std::map<const char*, Block>;

struct Memory {
  /// Of each device.
  size_t capacity = size_t{80} << 30;
  std::array<size_t, kDevices> used{};
  /// Device addresses that are taken, and those of them that have memory. cudaMalloc adds a block to both.
  Blocks reserved, mapped;
  Blocks pinned;
};
Memory& memory();

/// The block that holds the address, or null.
const Blocks::value_type* find(const Blocks& blocks, const void* address);

/// Allocated or not.
bool is_device_address(const void* address);

/// Throws unless the bytes are in one allocation.
void check_device_range(const void* address, size_t bytes);

}  // namespace null_cuda
