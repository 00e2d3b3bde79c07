cmake_minimum_required(VERSION 3.25)
project(Braid VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
option(BRAID_BUILD_TESTS "Build the C++ tests, the CUDA host shim and the examples" OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
include(cmake/FindLibTorch.cmake)

# Generated code: the nodes and their dispatcher kernels, and as strings the kernel preludes and torch.braid.
set(GENERATED ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${GENERATED}/ops/generated_nodes.h ${GENERATED}/ops/generated_nodes.cpp ${GENERATED}/register/generated_kernels.cpp
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/scripts/generate_nodes.py
          ${PROJECT_SOURCE_DIR}/ops/braid_native_functions.yaml ${GENERATED}
  DEPENDS scripts/generate_nodes.py ops/braid_native_functions.yaml
  VERBATIM)
file(READ lowering/codegen/cpu_prelude.inc CPU_PRELUDE)
file(READ lowering/codegen/cuda_prelude.inc CUDA_PRELUDE)
configure_file(lowering/codegen/preludes.cpp.in ${GENERATED}/lowering/preludes.cpp @ONLY)
file(READ python/torch_braid/_device.py DEVICE_MODULE)
configure_file(register/python_module.cpp.in ${GENERATED}/register/python_module.cpp @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             lowering/codegen/cpu_prelude.inc lowering/codegen/cuda_prelude.inc python/torch_braid/_device.py)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} lowering/*.cpp ops/*.cpp backend/*.cpp register/*.cpp)
if(NOT BRAID_WITH_CUDA)
  list(FILTER SOURCES EXCLUDE REGEX "^backend/cuda/|codegen/(cuda|nvrtc)\\.cpp$")
endif()

add_library(braid SHARED ${SOURCES} ${GENERATED}/ops/generated_nodes.cpp ${GENERATED}/register/generated_kernels.cpp
            ${GENERATED}/lowering/preludes.cpp ${GENERATED}/register/python_module.cpp)
add_library(Braid::braid ALIAS braid)
# Most of a file's compile time goes to LibTorch's headers, so the files of a folder are compiled as one.
set_target_properties(braid PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source ${SOURCES})
  cmake_path(GET source PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
target_include_directories(braid PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${GENERATED}>)
target_compile_definitions(braid PUBLIC BRAID_WITH_CUDA=$<BOOL:${BRAID_WITH_CUDA}> PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
target_compile_options(braid PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-maybe-uninitialized -fno-semantic-interposition)
target_precompile_headers(braid PRIVATE cmake/precompiled.h)
target_link_libraries(braid PUBLIC Braid::libtorch PRIVATE ${CMAKE_DL_LIBS})
# The device registers itself when the library loads, so a program that names none of its symbols must still link it.
target_link_options(braid PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions INTERFACE LINKER:--no-as-needed)
if(BRAID_WITH_CUDA)
  target_link_libraries(braid PRIVATE Braid::libtorch_cuda CUDA::cudart CUDA::nvrtc)
endif()

if(BRAID_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(scripts/benchmark)
endif()
