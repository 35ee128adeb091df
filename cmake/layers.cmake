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
