# Stands in for torch's own file while a project is migrated. That one needs CUDA even for a CPU
# build, and adds options and architectures which the rules supply.

set(TORCH_INSTALL_PREFIX "$ENV{FATWOOD_TORCH}")
set(TORCH_INCLUDE_DIRS
    "${TORCH_INSTALL_PREFIX}/include" "${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include")
set(TORCH_LIBRARIES torch)
set(TORCH_LIBRARY "${TORCH_INSTALL_PREFIX}/lib/libtorch.so")
set(TORCH_CXX_FLAGS "")
set(TORCH_FOUND TRUE)
include("${TORCH_INSTALL_PREFIX}/share/cmake/Torch/TorchConfigVersion.cmake")
set(Torch_VERSION "${PACKAGE_VERSION}")
include("${TORCH_INSTALL_PREFIX}/share/cmake/Caffe2/public/utils.cmake")

foreach(name IN ITEMS c10 c10_cuda torch torch_cpu torch_cuda torch_library)
  if(NOT TARGET ${name})
    add_library(${name} INTERFACE IMPORTED)
    set_target_properties(${name} PROPERTIES
      INTERFACE_INCLUDE_DIRECTORIES "${TORCH_INCLUDE_DIRS}"
      INTERFACE_COMPILE_DEFINITIONS "$ENV{FATWOOD_TORCH_DEFINES}")
  endif()
endforeach()

if(DEFINED ENV{CUDA_HOME})
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(CUDA_FOUND TRUE)
  set(CUDA_VERSION "${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")
  set(CUDA_TOOLKIT_ROOT_DIR "$ENV{CUDA_HOME}")
  set(CUDA_INCLUDE_DIRS "${CUDAToolkit_INCLUDE_DIRS}")
  set(CMAKE_CUDA_ARCHITECTURES OFF)
  string(APPEND CMAKE_CUDA_FLAGS " --expt-relaxed-constexpr --expt-extended-lambda")
endif()
