target_sources(verbline_link PRIVATE
  attachment.cpp channel.cpp client.cpp switch.cpp switch_link.cpp)
