verbline_layer(base SOURCES log.cpp random.cpp timer_queue.cpp DEPENDS fmt::fmt)
