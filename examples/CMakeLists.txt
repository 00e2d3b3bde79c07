add_executable(train_cpp train.cpp)
target_link_libraries(train_cpp PRIVATE Braid::braid)

add_executable(load_resnet load_resnet.cpp)
target_include_directories(load_resnet PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(load_resnet PRIVATE Braid::braid)
