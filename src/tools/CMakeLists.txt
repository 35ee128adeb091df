find_package(CLI11 REQUIRED)

# The command links the layers statically, so it sees more of them than libverbline.so exports.
add_executable(verbline_tool
  command.cpp
  main.cpp
  run.cpp
  settings.cpp
  switch.cpp)
set_target_properties(verbline_tool PROPERTIES OUTPUT_NAME verbline)
target_compile_options(verbline_tool PRIVATE ${VERBLINE_STRICT_WARNINGS})
target_link_libraries(verbline_tool PRIVATE CLI11::CLI11
  verbline_device)

# Parsing a command line needs no speed, and CLI11 takes long to optimise.
set_source_files_properties(command.cpp PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS
  "VERBLINE_VERSION=\"${PROJECT_VERSION}\";VERBLINE_DESCRIPTION=\"${PROJECT_DESCRIPTION}\"")

include(GNUInstallDirs)
file(RELATIVE_PATH libdir_from_bindir ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_source_files_properties(run.cpp PROPERTIES COMPILE_DEFINITIONS
  "VERBLINE_LIBDIR_FROM_BINDIR=\"${libdir_from_bindir}\"")
