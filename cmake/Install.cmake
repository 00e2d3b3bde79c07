# What `cmake --install` and a wheel hold. In a wheel the prefix is the folder of the Python package.

include(CMakePackageConfigHelpers)
# Where pip keeps torch's CUDA libraries, seen from a package beside it. They must come before the Toolkit's: torch's
# cuBLAS works only with its own cuBLASLt, and in a C++ app Braid is the first to load that.
set(cuda_dirs ../nvidia/cu${torch_cuda}/lib ../nvidia/cuda_runtime/lib ../nvidia/cuda_nvrtc/lib ../nvidia/cublas/lib)
list(TRANSFORM cuda_dirs PREPEND ${LibTorch_ROOT}/ OUTPUT_VARIABLE torch_dirs)
# Not torch/lib: conda has only links there, and a LibTorch loaded through them does not find MKL.
list(PREPEND torch_dirs ${LibTorch_LIBRARY_DIR})
set_target_properties(braid PROPERTIES BUILD_RPATH "${torch_dirs}")
if(SKBUILD)
  set(library_dir .)
  set(config_dir cmake)
  list(TRANSFORM cuda_dirs PREPEND $ORIGIN/)
  set_target_properties(braid braid_loader PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../torch/lib;${cuda_dirs}")
  set(USUAL_LIBTORCH [[${CMAKE_CURRENT_LIST_DIR}/../../torch]])
else()
  set(library_dir lib)
  set(config_dir lib/cmake/Braid)
  set_target_properties(braid braid_loader PROPERTIES INSTALL_RPATH "$ORIGIN;${torch_dirs}" INSTALL_RPATH_USE_LINK_PATH ON)
  set(USUAL_LIBTORCH ${LibTorch_ROOT})
endif()

install(TARGETS braid braid_loader braid_codegen EXPORT Braid LIBRARY DESTINATION ${library_dir})
install(DIRECTORY include/braid DESTINATION include)
install(DIRECTORY lowering DESTINATION include/braid/unstable FILES_MATCHING PATTERN *.h
        PATTERN passes EXCLUDE PATTERN plan EXCLUDE PATTERN torchscript EXCLUDE)

install(EXPORT Braid NAMESPACE Braid:: FILE BraidTargets.cmake DESTINATION ${config_dir})
configure_file(cmake/BraidConfig.cmake.in package/BraidConfig.cmake @ONLY)
write_basic_package_version_file(package/BraidConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/FindLibTorch.cmake ${PROJECT_BINARY_DIR}/package/BraidConfig.cmake
              ${PROJECT_BINARY_DIR}/package/BraidConfigVersion.cmake DESTINATION ${config_dir})
