// Devices and their contexts, as the runtime, the driver and NVML show them.

#include "devices.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <cstdio>

#include "memory.h"

namespace null_cuda {
namespace {

void check_device(int device) { require(device >= 0 && device < kDevices, cudaErrorInvalidDevice); }

/// The driver's attributes have the runtime's numbers.
int attribute_of(int attribute) {
  const cudaDeviceProp& gpu = h100();
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor:
      return gpu.major;
    case cudaDevAttrMultiProcessorCount:
      return gpu.multiProcessorCount;
    case cudaDevAttrMaxThreadsPerBlock:
      return gpu.maxThreadsPerBlock;
    case cudaDevAttrMaxThreadsPerMultiProcessor:
      return gpu.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxGridDimX:
      return gpu.maxGridSize[0];
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ:
      return gpu.maxGridSize[1];
    case cudaDevAttrWarpSize:
      return gpu.warpSize;
    case cudaDevAttrMaxSharedMemoryPerBlock:
      return static_cast<int>(gpu.sharedMemPerBlock);
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
      return static_cast<int>(gpu.sharedMemPerBlockOptin);
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
      return static_cast<int>(gpu.sharedMemPerMultiprocessor);
    case cudaDevAttrUnifiedAddressing:
      return gpu.unifiedAddressing;
    default:
      return 0;
  }
}

/// A context is the address of its device's number.
CUcontext context_of(int device) {
  static std::array<int, kDevices> numbers{0, 1};
  return reinterpret_cast<CUcontext>(&numbers.at(device));
}

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

const cudaDeviceProp& h100() {
  static const cudaDeviceProp properties = [] {
    cudaDeviceProp gpu{.name = "NVIDIA H100 80GB HBM3 (null)",
                       .maxThreadsDim = {1024, 1024, 64},
                       .maxGridSize = {INT32_MAX, 65535, 65535},
                       .major = 9,
                       .multiProcessorCount = 132};
    gpu.sharedMemPerBlock = 48 << 10;
    gpu.sharedMemPerBlockOptin = 227 << 10;
    gpu.sharedMemPerMultiprocessor = 228 << 10;
    gpu.totalConstMem = gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.warpSize = gpu.maxBlocksPerMultiProcessor = 32;
    gpu.maxThreadsPerBlock = 1024;
    gpu.maxThreadsPerMultiProcessor = 2048;
    gpu.l2CacheSize = 50 << 20;
    gpu.memoryBusWidth = 5120;
    gpu.textureAlignment = 512;
    gpu.memPitch = INT32_MAX;
    gpu.unifiedAddressing = gpu.canMapHostMemory = gpu.concurrentKernels = 1;
    gpu.cooperativeLaunch = gpu.clusterLaunch = 1;
    return gpu;
  }();
  return properties;
}

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* devices) {
  return api_call([&] { *devices = kDevices; });
}

cudaError_t cudaGetDevice(int* device) {
  return api_call([&] { *device = current_device(); });
}

cudaError_t cudaSetDevice(int device) {
  return api_call([&] {
    check_device(device);
    current_device() = device;
    has_context(device) = true;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return api_call([&] {
    check_device(device);
    *properties = h100();
    properties->totalGlobalMem = memory().capacity;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  return api_call([&] { *value = attribute_of(attribute); });
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  return api_call([&] { std::snprintf(text, length, "0000:%02x:00.0", device + 1); });
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  return api_call([&] { *can = 0; });
}

// This library's soname is libcuda.so.1, so dlopen finds the driver's functions here too.
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned /*version*/,
                                             unsigned long long /*flags*/, cudaDriverEntryPointQueryResult* status) {
  return api_call([&] {
    *function = dlsym(RTLD_DEFAULT, name);
    if (*function == nullptr) *function = reinterpret_cast<void*>(&unsupported);
    if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  });
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  return driver_call([&] { *device = index; });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  return driver_call([&] { *value = attribute_of(attribute); });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* is_active) {
  return driver_call([&] {
    *flags = 0;
    *is_active = has_context(device) ? 1 : 0;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return driver_call([&] {
    has_context(device) = true;
    *context = context_of(device);
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return driver_call([&] { *context = has_context(current_device()) ? context_of(current_device()) : nullptr; });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return driver_call([&] {
    if (context != nullptr) current_device() = *reinterpret_cast<int*>(context);
  });
}

}  // extern "C"

// NVML is found through a link to this library. Without it, torch.cuda.device_count() would initialize CUDA, and so
// hide faults after a fork.

DOES_NOTHING(nvmlInit)
DOES_NOTHING(nvmlInit_v2)
DOES_NOTHING(nvmlDeviceGetHandleByPciBusId_v2)
DOES_NOTHING(nvmlDeviceGetNvLinkRemoteDeviceType)
DOES_NOTHING(nvmlDeviceGetNvLinkRemotePciInfo_v2)

FAKE(nvmlDeviceGetCount_v2, unsigned* devices) {
  *devices = kDevices;
  return 0;
}

FAKE(nvmlDeviceGetComputeRunningProcesses, void* /*device*/, unsigned* processes) {
  *processes = 0;
  return 0;
}

FAKE(nvmlSystemGetCudaDriverVersion_v2, int* version) { return cudaDriverGetVersion(version); }

}  // namespace null_cuda
