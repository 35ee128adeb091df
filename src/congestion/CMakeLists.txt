verbline_layer(congestion SOURCES controller.cpp dcqcn.cpp path_set.cpp window_controller.cpp
               DEPENDS verbline_base)
