# Defines @PRODUCT@::@PRODUCT@, which links all of this package's DLLs.
#
# $<TARGET_RUNTIME_DLLS:program> lists them, for a command that copies them beside the program.

function(_define_@PRODUCT@)
  get_filename_component(prefix "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../.." REALPATH)
  add_library(@PRODUCT@::@PRODUCT@ INTERFACE IMPORTED)
  if(EXISTS "${prefix}/include")
    target_include_directories(@PRODUCT@::@PRODUCT@ INTERFACE "${prefix}/include")
  endif()
  foreach(name @NAMES@)
    add_library(@PRODUCT@::${name}_dll SHARED IMPORTED)
    set_target_properties(@PRODUCT@::${name}_dll PROPERTIES
      IMPORTED_LOCATION "${prefix}/bin/${name}.dll" IMPORTED_IMPLIB "${prefix}/lib/${name}.lib")
    target_link_libraries(@PRODUCT@::@PRODUCT@ INTERFACE @PRODUCT@::${name}_dll)
  endforeach()
endfunction()

if(CMAKE_VERSION VERSION_LESS 3.17)
  message(FATAL_ERROR "@PRODUCT@ needs CMake 3.17 or later.")
elseif(NOT TARGET @PRODUCT@::@PRODUCT@)
  _define_@PRODUCT@()
endif()
