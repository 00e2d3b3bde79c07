cmake_minimum_required(VERSION 3.25)
project(Braid VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
option(BRAID_BUILD_TESTS "Build the C++ tests, the CUDA host shim and the examples" OFF)

include(cmake/Dependencies.cmake)
# Error messages name source files from the top of the checkout, wherever it was built.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)

# Generated code: the nodes and their dispatcher kernels, and as strings the kernel preludes, the kernel for
# dropout's mask and torch.braid.
set(GENERATED ${PROJECT_BINARY_DIR}/generated)
add_custom_command(
  OUTPUT ${GENERATED}/ops/generated_nodes.h ${GENERATED}/ops/generated_nodes.cpp ${GENERATED}/register/generated_kernels.cpp
  COMMAND Python::Interpreter ${PROJECT_SOURCE_DIR}/scripts/generate_nodes.py
          ${PROJECT_SOURCE_DIR}/ops/braid_native_functions.yaml ${GENERATED}
  DEPENDS scripts/generate_nodes.py ops/braid_native_functions.yaml ops/shape_rules.h
  VERBATIM)
add_custom_command(
  OUTPUT ${GENERATED}/ops/generated_facts.cpp
  COMMAND Python::Interpreter -B ${PROJECT_SOURCE_DIR}/scripts/generate_facts.py
          ${PROJECT_SOURCE_DIR}/ops/braid_native_functions.yaml ${GENERATED}/ops/generated_facts.cpp
  DEPENDS scripts/generate_facts.py scripts/generate_nodes.py ops/braid_native_functions.yaml ops/op_facts.h
          ops/value_rules.h
  VERBATIM)
include(cmake/ReadWithIncludes.cmake)
read_with_includes(lowering/codegen/cpu/vector/library.inc CPU_PRELUDE)
read_with_includes(lowering/codegen/cuda/cuda_prelude.inc CUDA_PRELUDE)
read_with_includes(backend/cuda/dropout/mask_kernel.inc MASK_KERNEL)
configure_file(backend/cuda/dropout/mask_kernel.cpp.in ${GENERATED}/backend/mask_kernel.cpp @ONLY)
configure_file(lowering/codegen/cpu/cpu_prelude.cpp.in ${GENERATED}/lowering/cpu_prelude.cpp @ONLY)
configure_file(lowering/codegen/cuda/cuda_prelude.cpp.in ${GENERATED}/lowering/cuda_prelude.cpp @ONLY)
file(READ python/torch_braid/_device.py DEVICE_MODULE)
configure_file(register/api/python_module.cpp.in ${GENERATED}/register/python_module.cpp @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS python/torch_braid/_device.py)

file(GLOB_RECURSE SOURCES CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} lowering/*.cpp ops/*.cpp backend/*.cpp register/*.cpp)
if(NOT BRAID_WITH_CUDA)
  list(FILTER SOURCES EXCLUDE REGEX "^backend/cuda/(native/|cuda_target)|codegen/cuda/(cuda|cuda_binary|nvrtc)\\.cpp$")
endif()

# libbraid.so checks the process and loads libbraid_core.so, which is the target `braid`.
add_library(braid_loader SHARED loader/loader.cpp)
set_target_properties(braid_loader PROPERTIES OUTPUT_NAME braid EXPORT_NAME loader)
target_include_directories(braid_loader PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(braid_loader PRIVATE BRAID_WITH_CUDA=$<BOOL:${BRAID_WITH_CUDA}>)
target_compile_options(braid_loader PRIVATE -Wall -Wextra)
target_link_libraries(braid_loader PRIVATE Braid::libtorch ${CMAKE_DL_LIBS})
target_link_options(braid_loader PRIVATE LINKER:--no-as-needed LINKER:-Bsymbolic-functions)

add_library(braid SHARED ${SOURCES} ${GENERATED}/ops/generated_nodes.cpp ${GENERATED}/ops/generated_facts.cpp
            ${GENERATED}/register/generated_kernels.cpp
            ${GENERATED}/lowering/cpu_prelude.cpp ${GENERATED}/lowering/cuda_prelude.cpp
            ${GENERATED}/backend/mask_kernel.cpp ${GENERATED}/register/python_module.cpp)
add_library(Braid::braid ALIAS braid)
# Most of a file's compile time goes to LibTorch's headers, so the files of a folder are compiled as one.
set_target_properties(braid PROPERTIES OUTPUT_NAME braid_core UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(source ${SOURCES})
  cmake_path(GET source PARENT_PATH folder)
  string(MAKE_C_IDENTIFIER ${folder} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
# These hold all the code that needs more than the baseline processor, and share a translation unit with nothing.
set(VECTOR_KERNELS backend/cpu/vector/)
set(TILE_LOOPS lowering/codegen/cpu/vector/tile_loops_)
set(FOR_AVX2 ${VECTOR_KERNELS}avx2.cpp ${VECTOR_KERNELS}box_muller.cpp ${TILE_LOOPS}avx2.cpp)
set(FOR_AVX512 ${VECTOR_KERNELS}avx512.cpp ${TILE_LOOPS}avx512.cpp)
set_source_files_properties(${FOR_AVX2} ${FOR_AVX512} ${TILE_LOOPS}portable.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(${FOR_AVX2} PROPERTIES COMPILE_OPTIONS -march=haswell)
set_source_files_properties(${FOR_AVX512} PROPERTIES COMPILE_OPTIONS -march=skylake-avx512)
# The compiler uses these instructions only where an intrinsic asks for them, and that code checks the processor first.
set_property(SOURCE ${VECTOR_KERNELS}avx512.cpp APPEND PROPERTY COMPILE_OPTIONS -mavx512bf16)
# The interpreter must give the bits of generated kernels, so it gets their flags.
set_property(SOURCE ${TILE_LOOPS}portable.cpp ${TILE_LOOPS}avx2.cpp ${TILE_LOOPS}avx512.cpp APPEND PROPERTY COMPILE_OPTIONS
             -ffp-contract=off -fwrapv -fno-strict-aliasing -fno-tree-vectorize -fno-math-errno -fno-trapping-math -Wno-psabi)
set_property(SOURCE ${TILE_LOOPS}avx512.cpp APPEND PROPERTY COMPILE_OPTIONS -mprefer-vector-width=512)
target_include_directories(braid PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<BUILD_INTERFACE:${GENERATED}>
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_definitions(braid PUBLIC BRAID_WITH_CUDA=$<BOOL:${BRAID_WITH_CUDA}> PRIVATE BRAID_VERSION="${PROJECT_VERSION}")
target_compile_options(braid PRIVATE -Wall -Wextra -Wno-missing-field-initializers -Wno-maybe-uninitialized -fno-semantic-interposition -fno-plt)
target_precompile_headers(braid PRIVATE cmake/precompiled.h)
target_link_libraries(braid PUBLIC Braid::libtorch braid_loader PRIVATE ${CMAKE_DL_LIBS} mvec)
# The device registers itself when the library loads, so a program that names none of its symbols must still link it.
target_link_options(braid PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions INTERFACE LINKER:--no-as-needed)
if(BRAID_WITH_CUDA)
  target_link_libraries(braid PRIVATE Braid::libtorch_cuda CUDA::cudart CUDA::nvrtc CUDA::cublasLt)
endif()

# The headers behind <braid/unstable/codegen.h> include each other by their paths in the checkout.
add_library(braid_codegen INTERFACE)
add_library(Braid::codegen ALIAS braid_codegen)
set_target_properties(braid_codegen PROPERTIES EXPORT_NAME codegen)
target_include_directories(braid_codegen INTERFACE $<INSTALL_INTERFACE:include/braid/unstable>)
target_link_libraries(braid_codegen INTERFACE braid)

include(cmake/Install.cmake)

if(BRAID_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(scripts/benchmark)
endif()
