# A project of its own, built against an installed Braid. docs/guide/install.md has the commands.
cmake_minimum_required(VERSION 3.25)
project(App LANGUAGES CXX)

find_package(Braid REQUIRED)
add_executable(app ../train.cpp)
target_link_libraries(app PRIVATE Braid::braid)
