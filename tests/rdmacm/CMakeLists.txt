verbline_test(rdmacm SOURCES rdmacm_test.cpp DEPENDS verbline_rdmacm LABELS core)
