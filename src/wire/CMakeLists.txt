verbline_layer(wire SOURCES address.cpp headers.cpp icrc.cpp DEPENDS verbline_base PkgConfig::ISAL)
