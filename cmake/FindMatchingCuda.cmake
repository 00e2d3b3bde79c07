# Sets torch_cuda to the major CUDA version of the torch in LibTorch_ROOT, and cuda_is_usable to whether the CUDA target
# can be built for it. Braid runs on the CUDA runtime that torch brings, so that must have all that Braid calls, and the
# Toolkit must have its major version.

set(oldest_cuda 12.8) # the first whose runtime has cudaLibraryLoadData
file(STRINGS ${LibTorch_ROOT}/version.py torch_cuda_release REGEX "^cuda.* = '[0-9]+")
string(REGEX MATCH "[0-9]+\\.[0-9]+" torch_cuda_release "${torch_cuda_release}")
string(REGEX MATCH "[0-9]+" torch_cuda "${torch_cuda_release}")
set(cuda_is_usable OFF)
if(NOT torch_cuda)
  return()
endif()
if(torch_cuda_release VERSION_LESS oldest_cuda)
  message(WARNING "Braid: this torch is for CUDA ${torch_cuda_release}, and the CUDA target needs ${oldest_cuda} or later. "
                  "Only the CPU target is built.")
  return()
endif()
find_package(CUDAToolkit ${oldest_cuda} QUIET)
if(CUDAToolkit_FOUND AND CUDAToolkit_VERSION_MAJOR EQUAL torch_cuda)
  set(cuda_is_usable ON)
else()
  message(STATUS "Braid: the CUDA target needs a CUDA ${torch_cuda} Toolkit (${oldest_cuda} or later), and none was found")
endif()
