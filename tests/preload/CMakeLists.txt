# Loads libibverbs as NCCL does, and a plug-in that only its own RUNPATH leads to.
add_library(preload_plugin MODULE plugin.c)
set_target_properties(preload_plugin PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/plugins)
add_executable(dlopen_user dlopen_user.c)
set_target_properties(dlopen_user PROPERTIES BUILD_RPATH "$ORIGIN/../plugins"
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_link_libraries(dlopen_user PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(dlopen_user preload_plugin)

verbline_script_test(launcher launcher_test.sh)
verbline_script_test(preload preload_test.sh)
verbline_script_test(symbols symbols_test.sh)
