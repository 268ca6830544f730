# Defines @PRODUCT@::@PRODUCT@, which links all of this package's libraries.

function(_define_@PRODUCT@)
  get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." REALPATH)
  add_library(@PRODUCT@::@PRODUCT@ INTERFACE IMPORTED)
  if(EXISTS "${prefix}/include")
    target_include_directories(@PRODUCT@::@PRODUCT@ INTERFACE "${prefix}/include")
  endif()
  target_link_libraries(@PRODUCT@::@PRODUCT@ INTERFACE @LIBRARIES@)
endfunction()

if(CMAKE_VERSION VERSION_LESS 3.17)
  message(FATAL_ERROR "@PRODUCT@ needs CMake 3.17 or later.")
elseif(NOT TARGET @PRODUCT@::@PRODUCT@)
  _define_@PRODUCT@()
endif()
