verbline_layer(memory SOURCES memory_table.cpp scatter_gather.cpp DEPENDS verbline_base)
