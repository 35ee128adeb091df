verbline_layer(wire SOURCES address.cpp cm_message.cpp frame.cpp headers.cpp offer.cpp icrc.cpp DEPENDS verbline_base PkgConfig::ISAL)
