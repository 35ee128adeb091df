verbline_layer(transport
  SOURCES attributes.cpp counters.cpp endpoint.cpp executor.cpp executor_handlers.cpp
          extended_channel.cpp
          frame_receiver.cpp frame_sender.cpp negotiation.cpp peer.cpp queue_pair.cpp
          request_packet.cpp requester.cpp responder.cpp routing_header.cpp standard_channel.cpp
  DEPENDS verbline_congestion verbline_handler verbline_link verbline_queue)
