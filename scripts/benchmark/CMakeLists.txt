# Built on request: scripts/build microbenchmarks
find_package(benchmark REQUIRED)
add_executable(microbenchmarks EXCLUDE_FROM_ALL microbenchmarks.cpp)
target_link_libraries(microbenchmarks PRIVATE Braid::braid benchmark::benchmark)
set_target_properties(microbenchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
