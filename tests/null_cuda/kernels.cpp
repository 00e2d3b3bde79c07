// Loading and launching kernels. A launch is checked against the H100's limits, and computes nothing.

#include "kernels.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "captures.h"
#include "cubin.h"
#include "devices.h"
#include "values.h"

namespace null_cuda {
namespace {

struct Kernel {
  std::string name;
  /// Known only for kernels from a cubin.
  std::vector<size_t> parameter_bytes = {};
  size_t most_shared_bytes = h100().sharedMemPerBlock;
};

struct Library {
  /// Empty for PTX, which is taken to have every kernel.
  std::string cubin;
  std::deque<Kernel> kernels = {};
};

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};

/// From the <<<...>>> of the launch that this thread is making.
thread_local Configuration pushed_configuration;

/// Returns true when it has seen its kernel.
std::function<bool(const Kernel& kernel, void** arguments)> peek;

/// Those that nvcc compiled, by the address of their host stub.
std::unordered_map<const void*, Kernel>& registered_kernels() {
  static auto& kernels = *new std::unordered_map<const void*, Kernel>;
  return kernels;
}

Kernel& kernel_of(const void* function) {
  const auto found = registered_kernels().find(function);
  return found != registered_kernels().end() ? found->second : *static_cast<Kernel*>(const_cast<void*>(function));
}

bool fits(dim3 sizes, const int* limits) {
  const auto within = [](unsigned size, int limit) { return size > 0 && std::cmp_less_equal(size, limit); };
  return within(sizes.x, limits[0]) && within(sizes.y, limits[1]) && within(sizes.z, limits[2]);
}

void launch(const void* function, const Configuration& configuration, void** arguments) {
  const Kernel& kernel = kernel_of(function);
  const auto& [grid, block, shared_bytes, handle] = configuration;
  Stream& stream = stream_of(handle);
  require(fits(grid, h100().maxGridSize) && fits(block, h100().maxThreadsDim) &&
              std::cmp_less_equal(block.x * block.y * block.z, h100().maxThreadsPerBlock),
          cudaErrorInvalidConfiguration);
  require(shared_bytes <= kernel.most_shared_bytes, cudaErrorInvalidValue);
  require(stream.device == current_device(), cudaErrorInvalidResourceHandle);
  if (peek && peek(kernel, arguments)) peek = nullptr;
  std::vector<const void*> words;
  for (size_t k = 0; stream.capture && arguments != nullptr && k < kernel.parameter_bytes.size(); ++k) {
    const auto* first = static_cast<const void* const*>(arguments[k]);
    words.insert(words.end(), first, first + kernel.parameter_bytes[k] / sizeof(void*));
  }
  submit(stream, {count.kernels, kernel.name, &forget_values, std::move(words)});
}

Library* load_library(const void* image) {
  note(count.libraries_loaded, "load");
  return new Library{copy_cubin(image)};
}

Kernel* find_kernel(void* handle, const std::string& name) {
  Library& library = *static_cast<Library*>(handle);
  if (library.cubin.empty()) return &library.kernels.emplace_back(Kernel{name});
  std::optional<std::vector<size_t>> parameter_bytes = parameter_bytes_of(library.cubin, name);
  require(parameter_bytes.has_value(), cudaErrorSymbolNotFound);
  return &library.kernels.emplace_back(Kernel{name, std::move(*parameter_bytes)});
}

}  // namespace

void peek_at_next_launch(const std::string& name_part, size_t argument, void* to, size_t bytes) {
  peek = [=](const Kernel& kernel, void** arguments) {
    if (to == nullptr) return true;
    if (kernel.name.find(name_part) == std::string::npos) return false;
    std::memcpy(to, arguments[argument], bytes);
    return true;
  };
}

extern "C" {

// What nvcc's stubs call.

void** __cudaRegisterFatBinary(void* /*binary*/) { return reinterpret_cast<void**>(&registered_kernels()); }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void** /*binary*/, const char* function, char* /*symbol*/, const char* name) {
  const std::lock_guard lock(mutex());
  registered_kernels()[function].name = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  pushed_configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, cudaStream_t* stream) {
  *grid = pushed_configuration.grid;
  *block = pushed_configuration.block;
  *shared_bytes = pushed_configuration.shared_bytes;
  *stream = pushed_configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

// The runtime.

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
                             cudaStream_t stream) {
  return context_call([&] { launch(kernel, {grid, block, shared_bytes, stream}, arguments); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* given, const void* kernel, void** arguments) {
  return cudaLaunchKernel(kernel, given->gridDim, given->blockDim, arguments, given->dynamicSmemBytes, given->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* result, const void* /*kernel*/) {
  return context_call([&] {
    *result = {.maxThreadsPerBlock = h100().maxThreadsPerBlock, .numRegs = 32, .ptxVersion = 90, .binaryVersion = 90};
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return context_call([&] {
    if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize) kernel_of(kernel).most_shared_bytes = value;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* /*kernel*/, int threads,
                                                                   size_t /*shared_bytes*/, unsigned /*flags*/) {
  return context_call([&] {
    *blocks =
        std::clamp(h100().maxThreadsPerMultiProcessor / std::max(threads, 1), 1, h100().maxBlocksPerMultiProcessor);
  });
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image, cudaJitOption* /*jit_options*/,
                                void** /*jit_values*/, unsigned /*jit_count*/, cudaLibraryOption* /*options*/,
                                void** /*values*/, unsigned /*option_count*/) {
  return context_call([&] { *library = reinterpret_cast<cudaLibrary_t>(load_library(image)); });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return context_call([&] { *kernel = reinterpret_cast<cudaKernel_t>(find_kernel(library, name)); });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return context_call([&] {
    check_unsafe_call();
    delete reinterpret_cast<Library*>(library);
  });
}

// The driver, through which ATen runs the kernels that it compiles itself.

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driver_call([&] { *module = reinterpret_cast<CUmodule>(load_library(image)); });
}

CUresult cuModuleGetFunction(CUfunction* kernel, CUmodule module, const char* name) {
  return driver_call([&] { *kernel = reinterpret_cast<CUfunction>(find_kernel(module, name)); });
}

CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                        void** /*extra*/) {
  return driver_call([&] {
    launch(kernel, {{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared_bytes, stream}, arguments);
  });
}

}  // extern "C"

}  // namespace null_cuda
