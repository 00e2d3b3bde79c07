# The double of the CUDA libraries: build/null_cuda/libcuda.so.1, or a file there that says why it is missing.

set(folder ${PROJECT_BINARY_DIR}/null_cuda)
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${LibTorch_ROOT}/../nvidia/cudnn/include ${LibTorch_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
set(obstacle "")
if(NOT BRAID_WITH_CUDA)
  set(obstacle "Braid was built without CUDA")
elseif(NOT CUDAToolkit_VERSION_MAJOR EQUAL 13)
  set(obstacle "the double has the functions of CUDA 13, and this is CUDA ${CUDAToolkit_VERSION_MAJOR}")
elseif(NOT CUDNN_INCLUDE_DIR)
  set(obstacle "cudnn.h was not found")
endif()
if(obstacle)
  file(REMOVE ${folder}/libcuda.so.1)
  file(WRITE ${folder}/why_missing.txt "${obstacle}\n")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(null_cuda SHARED ${sources})
target_include_directories(null_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_compile_options(null_cuda PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(null_cuda PRIVATE CUDA::cudart)
# It has the driver's name, so that it also answers whoever loads the driver with dlopen.
set_target_properties(null_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${folder}
                      BUILD_RPATH "${torch_dirs}" UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
file(MAKE_DIRECTORY ${folder})
file(CREATE_LINK libcuda.so.1 ${folder}/libnvidia-ml.so.1 SYMBOLIC)
