verbline_test(link SOURCES same_host_test.cpp udp_link_test.cpp udp_sharing_test.cpp
              wrapper_test.cpp DEPENDS verbline_link LABELS core)
verbline_script_test(real_traffic real_traffic_test.sh)
