// Gloo's all-reduce algorithms on its ibverbs transport, with every sum checked.
// usage: gloo_check RANK FOLDER RANKS
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include "checking.hpp"

namespace verbline::testing {
namespace {

std::int64_t term(std::int64_t rank, std::int64_t index, std::int64_t round) {
  return (rank + 1) * (index * index + 1) + round;
}

template <template <typename> typename Algorithm>
void check_all_reduce(const std::shared_ptr<gloo::Context>& context, int count) {
  // Never deleted: Gloo does not wait for its last writes, yet aborts if one is still under way.
  auto& values = *new std::vector<std::int64_t>(count);
  auto& algorithm = *new Algorithm<std::int64_t>(context, {values.data()}, count);
  for (int round = 0; round < 3; ++round) {
    for (int index = 0; index < count; ++index) values[index] = term(context->rank, index, round);
    algorithm.run();
    for (int index = 0; index < count; ++index) {
      for (int rank = 0; rank < context->size; ++rank) values[index] -= term(rank, index, round);
    }
    require(values == std::vector<std::int64_t>(count), "a sum of " + std::to_string(count));
  }
}

}  // namespace
}  // namespace verbline::testing

int main(int argc, char** argv) {
  using namespace verbline::testing;
  require(argc == 4, "usage: gloo_check RANK FOLDER RANKS");
  auto device =
      gloo::transport::ibverbs::CreateDevice({.name = "verbline0", .port = 1, .index = 0});
  const auto context =
      std::make_shared<gloo::rendezvous::Context>(std::stoi(argv[1]), std::stoi(argv[3]));
  gloo::rendezvous::FileStore store(argv[2]);
  context->connectFullMesh(store, device);
  for (const int count : {1000, 100003}) {
    check_all_reduce<gloo::AllreduceRing>(context, count);
    check_all_reduce<gloo::AllreduceRingChunked>(context, count);
    check_all_reduce<gloo::AllreduceHalvingDoubling>(context, count);
  }
  store.set(std::string("done") + argv[1], {'y'});
  for (int rank = 0; rank < context->size; ++rank) store.wait({"done" + std::to_string(rank)});
}
