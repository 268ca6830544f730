# Defines @PRODUCT@::@PRODUCT@, which links all of this package's libraries and torch's.
#
# torch's folder is @PRODUCT@_TORCH_DIR, or a link named torch in this package, or that of the
# python3 on PATH. torch's own CMake files are not used, since they need a CUDA toolkit.

function(_define_@PRODUCT@)
  get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." REALPATH)
  set(torch "${@PRODUCT@_TORCH_DIR}")
  if(NOT torch AND EXISTS "${prefix}/torch")
    set(torch "${prefix}/torch")
  elseif(NOT torch)
    execute_process(
      COMMAND python3 -c "from importlib.util import find_spec as f; print(*f('torch').submodule_search_locations)"
      OUTPUT_VARIABLE torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  endif()
  set(header "${torch}/include/torch/headeronly/version.h")
  if(NOT EXISTS "${header}")
    message(FATAL_ERROR "@PRODUCT@ needs torch @TORCH_MINOR@. Set @PRODUCT@_TORCH_DIR to its folder.")
  endif()
  file(STRINGS "${header}" numbers REGEX "^#define TORCH_VERSION_M(AJ|IN)OR ")
  string(REGEX REPLACE "[^0-9]*([0-9]+)[^0-9]*([0-9]+)" "\\1.\\2" found "${numbers}")
  if(NOT found STREQUAL "@TORCH_MINOR@")
    message(FATAL_ERROR "@PRODUCT@ was built for torch @TORCH_VERSION@, and ${torch} is torch ${found}. "
                        "Set @PRODUCT@_TORCH_DIR to the folder of torch @TORCH_MINOR@.")
  endif()
  get_filename_component(torch "${torch}" REALPATH)

  add_library(@PRODUCT@::@PRODUCT@ INTERFACE IMPORTED)
  if(CMAKE_CXX_COMPILER_LOADED)
    target_compile_features(@PRODUCT@::@PRODUCT@ INTERFACE cxx_std_@CXX_STANDARD@)
  endif()
  target_compile_definitions(@PRODUCT@::@PRODUCT@ INTERFACE _GLIBCXX_USE_CXX11_ABI=@ABI@)
  foreach(folder "${prefix}/include" "${torch}/include" "${torch}/include/torch/csrc/api/include")
    if(EXISTS "${folder}")
      target_include_directories(@PRODUCT@::@PRODUCT@ INTERFACE "${folder}")
    endif()
  endforeach()
  # A library may do nothing but register itself, so none can be dropped as unneeded.
  target_link_libraries(@PRODUCT@::@PRODUCT@ INTERFACE
    "-Wl,--push-state,--no-as-needed" @LIBRARIES@ "-Wl,--pop-state")
endfunction()

if(CMAKE_VERSION VERSION_LESS 3.17)
  message(FATAL_ERROR "@PRODUCT@ needs CMake 3.17 or later.")
elseif(NOT TARGET @PRODUCT@::@PRODUCT@)
  _define_@PRODUCT@()
endif()
