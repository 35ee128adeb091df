verbline_layer(link
  SOURCES capture.cpp datagram.cpp impairment.cpp impairment_text.cpp link_counters.cpp
          local_ipc.cpp shm/same_host_link.cpp shm/sender.cpp shm/receiver.cpp system.cpp
          udp/ip_socket.cpp udp/mailboxes.cpp udp/receiver.cpp udp/seats.cpp udp/sender.cpp
          udp/source.cpp udp/steering.cpp udp/steering_program.cpp udp/udp_link.cpp
  DEPENDS verbline_wire)
add_subdirectory(dpdk)
add_subdirectory(encryption)
add_subdirectory(ethernet)
add_subdirectory(switch)
