verbline_test(cm SOURCES manager_test.cpp message_test.cpp DEPENDS verbline_cm LABELS core)
