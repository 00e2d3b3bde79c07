find_package(GTest REQUIRED)

add_subdirectory(null_cuda)

file(GLOB SHIM_SOURCES CONFIGURE_DEPENDS shim/*.cpp)
add_library(braid_cuda_shim SHARED ${SHIM_SOURCES})
target_link_libraries(braid_cuda_shim PRIVATE Braid::braid $<$<BOOL:${BRAID_WITH_CUDA}>:CUDA::cublasLt>)
target_compile_definitions(braid_cuda_shim PRIVATE BRAID_CUDA_ON_HOST="${CMAKE_CURRENT_SOURCE_DIR}/shim/cuda_on_host.inc")
set_target_properties(braid_cuda_shim PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} UNITY_BUILD ON
                      UNITY_BUILD_BATCH_SIZE 0 BUILD_RPATH "${torch_dirs}")

file(GLOB_RECURSE TEST_SOURCES CONFIGURE_DEPENDS *_test.cpp)
add_executable(braid_tests ${TEST_SOURCES})
target_link_libraries(braid_tests PRIVATE Braid::braid braid_cuda_shim GTest::gtest_main)
set_target_properties(braid_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
add_test(NAME braid_tests COMMAND braid_tests --gtest_filter=-Threads.*)
add_test(NAME cpp_training COMMAND train_cpp)
set_tests_properties(braid_tests cpp_training PROPERTIES
                     ENVIRONMENT "BRAID_COMPILE=sync;BRAID_VERIFY=1;BRAID_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel-cache")
# A cache that starts empty keeps the planner compiling while the threads run.
set(THREADS_CACHE ${CMAKE_CURRENT_BINARY_DIR}/threads-kernel-cache)
add_test(NAME empty_threads_cache COMMAND ${CMAKE_COMMAND} -E rm -rf ${THREADS_CACHE})
add_test(NAME threads COMMAND braid_tests --gtest_filter=Threads.*)
set_tests_properties(empty_threads_cache PROPERTIES FIXTURES_SETUP threads_cache)
set_tests_properties(threads PROPERTIES FIXTURES_REQUIRED threads_cache
                     ENVIRONMENT "BRAID_COMPILE=background;BRAID_VERIFY=1;BRAID_CACHE_DIR=${THREADS_CACHE}")
if(TARGET null_cuda)
  # Left out: the tests that depend on values, and those that use no device.
  add_test(NAME braid_tests_on_null_cuda COMMAND ${PROJECT_SOURCE_DIR}/scripts/on_null_cuda $<TARGET_FILE:braid_tests>
                                                 --gtest_filter=-Threads.*:TracedProgram.*:All/CudaKernel.*:*Schedule.*:Nvrtc.*)
  set_tests_properties(braid_tests_on_null_cuda PROPERTIES ENVIRONMENT
                       "BRAID_COMPILE=sync;BRAID_VERIFY=1;BRAID_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernel-cache;NULL_CUDA_DIR=${PROJECT_BINARY_DIR}/null_cuda")
endif()
