verbline_layer(link SOURCES datagram.cpp link_counters.cpp DEPENDS verbline_wire)
