#include <gtest/gtest.h>

#include "wire/cm_message.hpp"
#include "wire/headers.hpp"
#include "wire/pcap_file.hpp"

namespace verbline::wire {
namespace {

struct Capture {
  explicit Capture(const std::string& name) {
    for (const auto& captured :
         verbline::testing::read_pcap(TEST_DATA_DIR "/captures/" + name + ".pcap")) {
      const Bytes datagram = captured.datagram();
      Packet packet;
      EXPECT_TRUE(parse(datagram.first(datagram.size() - icrc_size), packet));
      if (packet.headers.destination_qpn != management_qpn) {
        data.push_back(packet.headers);
        continue;
      }
      Mad mad{};
      std::ranges::copy(packet.payload, mad.begin());
      messages.push_back(CmMessage::parse(mad).value());
      kinds.push_back(messages.back().kind);
      EXPECT_EQ(messages.back().serialize(), mad) << name << ", message " << messages.size();
    }
  }

  std::vector<CmMessage> messages;
  std::vector<CmKind> kinds;
  std::vector<Headers> data;
};

using enum CmKind;

TEST(CmMessage, ReadsAndRebuildsAConnectionOfLinux) {
  const Capture capture("cm-rping");
  ASSERT_EQ(capture.kinds, (std::vector{req, rep, rtu, dreq, drep}));
  const CmMessage& request = capture.messages[0];
  const CmMessage& reply = capture.messages[1];
  EXPECT_EQ(request.service_id, service_id_of(0x106, 7174));
  EXPECT_EQ(request.local_gid, Address::parse("198.18.0.3"));
  EXPECT_EQ(request.remote_gid, Address::parse("198.18.0.2"));
  EXPECT_EQ(request.mtu, 3);
  EXPECT_EQ(request.retry_count, 7);
  EXPECT_EQ(request.ack_timeout, 19);
  EXPECT_EQ(reply.remote_id, request.local_id);
  // The client speaks first, to the reply's queue pair and from the reply's sequence number.
  EXPECT_EQ(capture.data.at(0).destination_qpn, reply.qpn);
  EXPECT_EQ(capture.data.at(0).psn, reply.starting_psn);

  const CmIpHeader header = CmIpHeader::read(request).value();
  EXPECT_EQ(header.source, request.local_gid);
  EXPECT_EQ(header.source_port, 0xcb85);
  CmMessage rebuilt;
  header.write(rebuilt);
  EXPECT_EQ(rebuilt.private_bytes, request.private_bytes);
}

TEST(CmMessage, ReadsAndRebuildsARejectionAndALookup) {
  const Capture rejection("cm-reject");
  ASSERT_EQ(rejection.kinds, (std::vector{req, rej}));
  EXPECT_EQ(rejection.messages[1].status, reject_reason::invalid_service_id);

  const Capture lookup("cm-sidr-udaddy");
  ASSERT_EQ(lookup.kinds, (std::vector{sidr_req, sidr_rep}));
  EXPECT_EQ(lookup.messages[1].remote_id, lookup.messages[0].local_id);
  EXPECT_EQ(lookup.messages[1].qpn, lookup.data.at(0).destination_qpn);
  EXPECT_EQ(lookup.messages[1].queue_key, lookup.data.at(0).queue_key);
}

TEST(CmMessage, KeepsScatteredFieldsAndFullPrivateData) {
  const std::vector<std::uint8_t> data(225, 0xa5);
  for (const CmKind kind : {req, rep, sidr_rep}) {
    CmMessage message{.kind = kind, .qpn = 0xffffff, .ece_vendor = 0x123456, .ece_options = 9};
    const std::size_t room = message.private_data().size();
    EXPECT_FALSE(message.set_private_data(Bytes(data).first(room + 1)));
    EXPECT_TRUE(message.set_private_data(Bytes(data).first(room)));
    EXPECT_EQ(CmMessage::parse(message.serialize()), message);
  }
}

TEST(CmMessage, RefusesOtherVersionsMethodsAndAttributes) {
  for (const std::size_t byte : {0, 1, 2, 3, 5, 16}) {
    Mad mad = CmMessage().serialize();
    mad[byte] ^= 0x40;
    EXPECT_FALSE(CmMessage::parse(mad)) << byte;
  }
}

}  // namespace
}  // namespace verbline::wire
