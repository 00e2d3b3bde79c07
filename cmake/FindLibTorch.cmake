# Defines Braid::libtorch from the torch that Python imports, and Braid::libtorch_cuda if CUDA can be built in.
# TorchConfig.cmake is not used: with a CUDA build of torch it demands nvcc, which Braid never calls.

execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE torch_missing ERROR_QUIET)
if(torch_missing)
  message(FATAL_ERROR "${Python_EXECUTABLE} cannot import torch. Run scripts/setup, or set Python_EXECUTABLE.")
endif()

add_library(Braid::libtorch INTERFACE IMPORTED GLOBAL)
target_include_directories(Braid::libtorch INTERFACE ${TORCH_ROOT}/include ${TORCH_ROOT}/include/torch/csrc/api/include)
foreach(name c10 torch_cpu)
  find_library(TORCH_${name} ${name} HINTS ${TORCH_ROOT}/lib ${TORCH_ROOT}/../../.. NO_CACHE REQUIRED)
  target_link_libraries(Braid::libtorch INTERFACE ${TORCH_${name}})
endforeach()
# at::parallel_for is a header that needs OpenMP; the runtime is the one that torch has loaded.
find_package(OpenMP REQUIRED)
target_link_libraries(Braid::libtorch INTERFACE OpenMP::OpenMP_CXX)

find_package(CUDAToolkit 12.8 QUIET)
find_library(TORCH_torch_cuda torch_cuda HINTS ${TORCH_ROOT}/lib ${TORCH_ROOT}/../../.. NO_DEFAULT_PATH NO_CACHE)
find_library(TORCH_c10_cuda c10_cuda HINTS ${TORCH_ROOT}/lib ${TORCH_ROOT}/../../.. NO_DEFAULT_PATH NO_CACHE)
include(CMakeDependentOption)
cmake_dependent_option(BRAID_WITH_CUDA "Build the CUDA target" ON "CUDAToolkit_FOUND;TORCH_torch_cuda" OFF)
if(BRAID_WITH_CUDA)
  add_library(Braid::libtorch_cuda INTERFACE IMPORTED GLOBAL)
  target_link_libraries(Braid::libtorch_cuda INTERFACE ${TORCH_torch_cuda} ${TORCH_c10_cuda})
endif()
message(STATUS "Braid: torch in ${TORCH_ROOT}; CUDA target: ${BRAID_WITH_CUDA}")
