# Defines Braid::libtorch and LibTorch_VERSION from the LibTorch in LibTorch_ROOT, which holds include/ and lib/.
# Braid's build and its installed package both use this file.
# TorchConfig.cmake is not used: with a CUDA build of torch it demands nvcc, which Braid never calls.

# conda keeps LibTorch in the environment's prefix, and the Python package has only links to its libraries.
file(REAL_PATH ${LibTorch_ROOT}/lib/libtorch_cpu.so LibTorch_LIBRARY_DIR)
cmake_path(GET LibTorch_LIBRARY_DIR PARENT_PATH LibTorch_LIBRARY_DIR)
cmake_path(REPLACE_FILENAME LibTorch_LIBRARY_DIR include OUTPUT_VARIABLE LibTorch_INCLUDE_DIR)
set(LibTorch_VERSION_HEADER ${LibTorch_INCLUDE_DIR}/torch/headeronly/version.h)
if(NOT EXISTS ${LibTorch_LIBRARY_DIR}/libtorch_cpu.so OR NOT EXISTS ${LibTorch_VERSION_HEADER})
  message(FATAL_ERROR "Braid needs LibTorch 2.11 or later, and there is none in ${LibTorch_ROOT}.")
endif()
file(STRINGS ${LibTorch_VERSION_HEADER} LibTorch_VERSION REGEX "#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM LibTorch_VERSION REPLACE ".* " "")
list(JOIN LibTorch_VERSION . LibTorch_VERSION)

if(NOT TARGET Braid::libtorch)
  add_library(Braid::libtorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(Braid::libtorch INTERFACE ${LibTorch_INCLUDE_DIR} ${LibTorch_INCLUDE_DIR}/torch/csrc/api/include)
  target_compile_features(Braid::libtorch INTERFACE cxx_std_20)
  target_link_libraries(Braid::libtorch INTERFACE ${LibTorch_LIBRARY_DIR}/libc10.so ${LibTorch_LIBRARY_DIR}/libtorch_cpu.so)
  # conda's LibTorch needs the C++ runtime beside it, which can be newer than the compiler's.
  if(EXISTS ${LibTorch_LIBRARY_DIR}/libstdc++.so.6)
    target_link_libraries(Braid::libtorch INTERFACE ${LibTorch_LIBRARY_DIR}/libstdc++.so.6)
  endif()
  # at::parallel_for is a header that needs OpenMP; the runtime is the one that torch has loaded.
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  if(OpenMP_gomp_LIBRARY AND EXISTS ${LibTorch_LIBRARY_DIR}/libgomp.so.1)
    target_compile_options(Braid::libtorch INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${OpenMP_CXX_FLAGS}>)
    target_link_libraries(Braid::libtorch INTERFACE ${LibTorch_LIBRARY_DIR}/libgomp.so.1)
  else()
    target_link_libraries(Braid::libtorch INTERFACE OpenMP::OpenMP_CXX)
  endif()
endif()
