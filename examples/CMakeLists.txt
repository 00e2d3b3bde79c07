add_executable(train_cpp train.cpp)
target_link_libraries(train_cpp PRIVATE Braid::braid)

add_executable(load_resnet load_resnet.cpp)
target_link_libraries(load_resnet PRIVATE Braid::braid)
