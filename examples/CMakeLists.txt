add_executable(train_cpp train.cpp)
target_link_libraries(train_cpp PRIVATE Braid::braid)
