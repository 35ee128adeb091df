# A project that uses Verbline: fetched if REPOSITORY is given, else as installed.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES C CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(verbline GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(verbline)
else()
  find_package(verbline 0.1 REQUIRED)
endif()

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE verbline::verbline)

add_executable(plain_verbs plain_verbs.c)
target_link_libraries(plain_verbs PRIVATE verbline::preload verbline::verbline)

include(GNUInstallDirs)
set_target_properties(hello plain_verbs PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS hello plain_verbs)
