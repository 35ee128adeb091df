verbline_test(congestion SOURCES congestion_test.cpp DEPENDS verbline_congestion LABELS core)
