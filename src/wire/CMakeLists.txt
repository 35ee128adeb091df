verbline_layer(wire SOURCES address.cpp headers.cpp DEPENDS verbline_base PkgConfig::ISAL)
