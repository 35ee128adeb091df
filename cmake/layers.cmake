# verbline_layer(NAME SOURCES file... [DEPENDS target...])
# One folder of src/ as the static library verbline_NAME.
function(verbline_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;DEPENDS")
  add_library(verbline_${name} STATIC ${arg_SOURCES})
  target_include_directories(verbline_${name} PUBLIC ${PROJECT_SOURCE_DIR}/src
                                                     ${PROJECT_SOURCE_DIR}/include)
  target_compile_options(verbline_${name} PRIVATE ${VERBLINE_STRICT_WARNINGS})
  target_link_libraries(verbline_${name} PUBLIC ${arg_DEPENDS})
endfunction()

# verbline_limit_exports(TARGET version_script...)
# For a shared library that runs a thread or is called from other libraries, and so never unloads.
function(verbline_limit_exports target)
  foreach(script IN LISTS ARGN)
    target_link_options(${target} PRIVATE "LINKER:--version-script=${script}")
  endforeach()
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${ARGN})
  target_link_options(${target} PRIVATE LINKER:-z,nodelete)
  if(NOT VERBLINE_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()
