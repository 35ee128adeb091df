verbline_layer(queue SOURCES completion_queue.cpp receive_queue.cpp send_queue.cpp
               DEPENDS verbline_memory verbline_wire)
