verbline_layer(verbs SOURCES
  refusal.cpp
  system_library.cpp
  DEPENDS verbline_device ${CMAKE_DL_LIBS})
