# find_package(verbline) gives verbline::verbline, verbline::preload and verbline::tool.
find_path(VERBLINE_VERBS_INCLUDE_DIR infiniband/verbs.h)
if(NOT VERBLINE_VERBS_INCLUDE_DIR)
  set(${CMAKE_FIND_PACKAGE_NAME}_FOUND FALSE)
  set(${CMAKE_FIND_PACKAGE_NAME}_NOT_FOUND_MESSAGE
      "Verbline's headers need infiniband/verbs.h; install libibverbs-dev")
  return()
endif()

include(${CMAKE_CURRENT_LIST_DIR}/verbline-targets.cmake)
set_property(TARGET verbline::verbline APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES
             ${VERBLINE_VERBS_INCLUDE_DIR})
