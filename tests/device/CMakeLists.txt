verbline_test(device SOURCES device_test.cpp DEPENDS verbline_device LABELS core)
