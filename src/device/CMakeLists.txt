verbline_layer(device SOURCES
  address_table.cpp
  host_network.cpp
  progress.cpp
  settings.cpp
  DEPENDS verbline_engine Threads::Threads)
