// All-reduce, all-to-all and one-sided operations among any number of ranks, with every result
// checked. Rank 0 prints a line if all are right. MPI's default is to abort when a call fails.
#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <string>
#include <thread>

#include "checking.hpp"

namespace verbline::testing {
namespace {

struct World {
  int rank = 0;
  int size = 0;

  // Of what one rank sends to another.
  std::uint64_t seed(int from, int to) const { return from * size + to; }
};

void check_all_reduce(const World& world, int count) {
  const auto term = [](std::int64_t rank, std::int64_t index) {
    return (rank + 1) * (rank + 1) * 1000003 + index * (index + rank);
  };
  std::vector<std::int64_t> terms(count);
  std::vector<std::int64_t> sums(count);
  for (int index = 0; index < count; ++index) terms[index] = term(world.rank, index);
  MPI_Allreduce(terms.data(), sums.data(), count, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
  for (int index = 0; index < count; ++index) {
    for (int rank = 0; rank < world.size; ++rank) sums[index] -= term(rank, index);
  }
  require(std::ranges::count(sums, 0) == count, "an all-reduce of " + std::to_string(count));
}

// A block for each rank, in order.
Bytes outgoing_blocks(const World& world, int block) {
  Bytes blocks;
  for (int to = 0; to < world.size; ++to) {
    const Bytes next = pattern(block, world.seed(world.rank, to));
    blocks.insert(blocks.end(), next.begin(), next.end());
  }
  return blocks;
}

void require_incoming_blocks(const World& world, std::span<const std::uint8_t> blocks,
                             const std::string& what) {
  const std::size_t block = blocks.size() / world.size;
  for (int from = 0; from < world.size; ++from) {
    require_pattern(blocks.subspan(from * block, block), world.seed(from, world.rank),
                    what + " from rank " + std::to_string(from));
  }
}

void check_all_to_all(const World& world, int block) {
  const Bytes sent = outgoing_blocks(world, block);
  Bytes received(sent.size());
  MPI_Alltoall(sent.data(), block, MPI_BYTE, received.data(), block, MPI_BYTE, MPI_COMM_WORLD);
  require_incoming_blocks(world, received, "an all-to-all");
}

template <typename T>
MPI_Win expose(std::vector<T>& memory) {
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(memory.data(), static_cast<MPI_Aint>(memory.size() * sizeof(T)), sizeof(T),
                 MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  return window;
}

void check_put_and_get(const World& world, int block) {
  const Bytes sent = outgoing_blocks(world, block);
  Bytes exposed(sent.size());
  Bytes fetched(sent.size());
  const MPI_Aint own_place = MPI_Aint{world.rank} * block;
  MPI_Win window = expose(exposed);
  MPI_Win_fence(0, window);
  for (int to = 0; to < world.size; ++to)
    MPI_Put(&sent[to * block], block, MPI_BYTE, to, own_place, block, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  require_incoming_blocks(world, exposed, "a put");

  std::ranges::copy(sent, exposed.begin());
  MPI_Win_fence(0, window);
  for (int from = 0; from < world.size; ++from)
    MPI_Get(&fetched[from * block], block, MPI_BYTE, from, own_place, block, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  require_incoming_blocks(world, fetched, "a get");
  MPI_Win_free(&window);
}

// Every rank draws tickets from rank 0, so an atomic that is lost or repeated shows.
void check_atomics(const World& world) {
  constexpr int draws = 2;
  const std::int64_t one = 1;
  std::vector<std::int64_t> counter(1);
  std::vector<std::int64_t> drawn(draws);
  MPI_Win window = expose(counter);
  MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
  for (auto& ticket : drawn) {
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 0, MPI_SUM, window);
    MPI_Win_flush(0, window);
  }
  MPI_Win_unlock(0, window);

  std::vector<std::int64_t> tickets(draws * world.size);
  MPI_Allgather(drawn.data(), draws, MPI_INT64_T, tickets.data(), draws, MPI_INT64_T,
                MPI_COMM_WORLD);
  MPI_Win_free(&window);
  std::vector<std::int64_t> each_once(tickets.size());
  std::iota(each_once.begin(), each_once.end(), 0);
  require(std::ranges::is_permutation(tickets, each_once), "the tickets from fetch-and-add");
  require(world.rank != 0 || counter[0] == std::ssize(tickets), "the counter after fetch-and-add");
}

// Over UCX's TCP, MPICH 4.0 hangs in MPI_Finalize if a rank answers its peer's last flush before it
// has sent its own. So the ranks first meet in a folder, where none of them makes progress.
void meet_in(const std::filesystem::path& folder, const World& world) {
  std::filesystem::create_directories(folder / std::to_string(world.rank));
  while (std::distance(std::filesystem::directory_iterator(folder), {}) < world.size)
    std::this_thread::yield();
}

}  // namespace
}  // namespace verbline::testing

int main(int argc, char** argv) {
  using namespace verbline::testing;
  MPI_Init(&argc, &argv);
  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world.size);
  for (const int count : {1, 1000, 50000}) check_all_reduce(world, count);
  for (const int block : {5, 3001, 70001}) check_all_to_all(world, block);
  check_put_and_get(world, 20001);
  check_atomics(world);
  MPI_Barrier(MPI_COMM_WORLD);
  if (const char* folder = std::getenv("MPI_CHECK_MEETING")) meet_in(folder, world);
  MPI_Finalize();
  if (world.rank == 0) std::printf("right on %d ranks\n", world.size);
}
