verbline_test(transport
  SOURCES errors_test.cpp extended_test.cpp handler_test.cpp
          operations_test.cpp progress_test.cpp rig.cpp
          batching_test.cpp states_test.cpp
  DEPENDS verbline_device LABELS core)
verbline_test(property SOURCES property_test.cpp rig.cpp DEPENDS verbline_engine LABELS core)
target_compile_options(property_test PRIVATE -O1)
