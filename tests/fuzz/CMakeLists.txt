file(GLOB targets CONFIGURE_DEPENDS *_target.cpp)
set(shared allocation_faults.cpp ${targets} ../transport/rig.cpp)

verbline_test(fuzz SOURCES limits_test.cpp replay_test.cpp ${shared}
              DEPENDS verbline_deadline verbline_device LABELS core)
target_compile_definitions(fuzz_test PRIVATE CORPUS_DIR="${CMAKE_CURRENT_SOURCE_DIR}/corpus")

# Set by tests/fuzz/run, which also has Clang instrument the layers.
if(VERBLINE_FUZZ)
  add_executable(fuzzer fuzzer.cpp ${shared})
  target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(fuzzer PRIVATE -O1)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(fuzzer PRIVATE verbline_deadline verbline_device)
endif()
