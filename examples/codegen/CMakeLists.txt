# A project of its own, built against an installed Braid. docs/internals/extending.md has the commands.
cmake_minimum_required(VERSION 3.25)
project(ClosuresCodegen LANGUAGES CXX)

find_package(Braid REQUIRED)
add_library(closures MODULE closures.cpp)
target_link_libraries(closures PRIVATE Braid::codegen)
