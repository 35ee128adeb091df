verbline_layer(device SOURCES
  address_table.cpp
  host_network.cpp
  settings.cpp
  DEPENDS verbline_congestion verbline_link Threads::Threads)
