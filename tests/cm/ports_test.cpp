#include <set>

#include "base/failure.hpp"
#include "cm/fixture.hpp"

namespace verbline::cm::test {
namespace {

TEST_F(Cm, PortsAreExclusiveAcrossProcesses) {
  Process& neighbour = network.start("192.0.2.2");
  EXPECT_THROW(server.bind(port), Failure);
  EXPECT_THROW(neighbour.bind(port), Failure);
  EXPECT_THROW(neighbour.bind(port, true), Failure);
  EXPECT_NO_THROW(server.manager.bind({RDMA_PS_UDP, port, {server.address}}));
  EXPECT_NO_THROW(server.manager.bind({space, port, {*Address::parse("2001:db8::2")}}));
  const Address second = *Address::parse("192.0.2.3");
  const auto elsewhere = neighbour.manager.bind({space, port, {second}});
  EXPECT_THROW(server.listening->extend(second), Failure);
  EXPECT_NO_THROW(server.listening->extend(*Address::parse("192.0.2.4")));
  server.listening.reset();

  auto shared = server.bind(port, true);
  const auto also = server.bind(port, true);
  const auto next_door = neighbour.bind(port, true);
  EXPECT_THROW(also->listen(server), Failure);
  shared.reset();
  also->listen(server);
  EXPECT_THROW(next_door->listen(neighbour), Failure);
}

TEST_F(Cm, EphemeralPortsAreDistinctCheapAndFinite) {
  Process& neighbour = network.start("192.0.2.1");
  std::vector<std::unique_ptr<Binding>> held;
  std::set<std::uint16_t> ports;
  const auto take_all = [&] {
    for (;;)
      ports.insert(held.emplace_back((held.size() % 2 ? client : neighbour).bind(0))->port());
  };
  EXPECT_THROW(take_all(), Failure);
  EXPECT_EQ(ports.size(), held.size());
  EXPECT_GT(ports.size(), 28000U);
  EXPECT_LT(network.owners.size(), 500U);
}

}  // namespace
}  // namespace verbline::cm::test
