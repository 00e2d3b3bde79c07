# Finds the torch that Python imports, and defines Braid::libtorch_cuda if CUDA can be built in.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE LibTorch_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE torch_missing ERROR_QUIET)
if(torch_missing)
  message(FATAL_ERROR "${Python_EXECUTABLE} cannot import torch. Run scripts/setup, or set Python_EXECUTABLE.")
endif()
include(${CMAKE_CURRENT_LIST_DIR}/FindLibTorch.cmake)
if(LibTorch_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "Braid needs torch 2.11 or later, and ${Python_EXECUTABLE} has ${LibTorch_VERSION}.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${LibTorch_VERSION_HEADER})

include(${CMAKE_CURRENT_LIST_DIR}/FindMatchingCuda.cmake)
include(CMakeDependentOption)
cmake_dependent_option(BRAID_WITH_CUDA "Build the CUDA target" ON cuda_is_usable OFF)
if(BRAID_WITH_CUDA)
  add_library(Braid::libtorch_cuda INTERFACE IMPORTED GLOBAL)
  target_link_libraries(Braid::libtorch_cuda INTERFACE ${LibTorch_LIBRARY_DIR}/libtorch_cuda.so ${LibTorch_LIBRARY_DIR}/libc10_cuda.so)
endif()
message(STATUS "Braid: torch ${LibTorch_VERSION} in ${LibTorch_ROOT}; CUDA target: ${BRAID_WITH_CUDA}")
