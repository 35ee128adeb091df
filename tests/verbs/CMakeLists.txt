verbline_test(verbs SOURCES objects_test.cpp traffic_test.cpp DEPENDS verbline_verbs LABELS core)
