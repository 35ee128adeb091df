verbline_layer(link SOURCES link_counters.cpp DEPENDS verbline_wire)
