// A random walk over the verbs and rdma_cm calls from several threads, with wrong orders,
// destruction under traffic and failing allocations. A seed fixes each thread's choices, but not
// how the threads interleave. VERBLINE_WALK_SEEDS sets how many walks.
#include <arpa/inet.h>

#include <filesystem>
#include <thread>

#include "fuzz/allocation_faults.hpp"
#include "verbs/fixture.hpp"
#include "walk/cm_walk.hpp"

namespace verbline::walk {
namespace {

using test::AllocationFaults;

constexpr int thread_count = 4;
constexpr int steps_each = 6000;

struct Totals {
  std::uint64_t successes = 0;
  std::uint64_t failures = 0;
  std::uint64_t busy_refusals = 0;
  std::uint64_t established = 0;
};

void wander(VerbsObjects& objects, CmObjects& ids, std::uint64_t seed, bool short_of_memory) {
  SeededRandom random(seed);
  VerbsWalk verbs(objects, random);
  CmWalk cm(ids, random);
  for (int step = 0; step < steps_each && broken_rule == nullptr; ++step) {
    random.chance(0.7) ? verbs.step() : cm.step();
    if (short_of_memory && random.chance(0.003)) {
      AllocationFaults::plan(random.below(8), 1 << random.below(5));
    }
    // Lets the progress thread drive too, and on few cores mixes the threads.
    if (random.chance(0.005)) std::this_thread::sleep_for(std::chrono::microseconds(300));
  }
}

void open_all(VerbsObjects& objects, CmObjects& ids) {
  ibv_device** list = verbs::get_device_list(nullptr);
  for (ibv_context*& context : objects.contexts) {
    context = verbs::open_device(list[0]);
    ASSERT_NE(context, nullptr);
    stop_blocking(context->async_fd);
  }
  verbs::free_device_list(list);
  ASSERT_EQ(verbs::query_gid(objects.contexts[0], 1, 0, &objects.path.grh.dgid), 0);
  inet_pton(AF_INET, verbs::own_address().c_str(), &ids.address);
  for (rdma_event_channel*& channel : ids.channels) {
    channel = rdmacm::create_event_channel();
    stop_blocking(channel->fd);
  }
}

// Programs also close a device or a channel before its objects.
void close_all(VerbsObjects& objects, CmObjects& ids, bool containers_first) {
  const auto close_containers = [&] {
    for (ibv_context* context : objects.contexts) EXPECT_EQ(verbs::close_device(context), 0);
    for (rdma_event_channel* channel : ids.channels) rdmacm::destroy_event_channel(channel);
  };
  if (containers_first) close_containers();
  SeededRandom unused(0);
  CmWalk(ids, unused).destroy_all();
  bool empty = false;
  for (int round = 0; round < 8 && !empty; ++round)
    empty = VerbsWalk(objects, unused).destroy_all();
  EXPECT_TRUE(empty) << "some object cannot be destroyed";
  if (!containers_first) close_containers();
}

void walk(std::uint64_t seed, bool keeps_engines_apart, Totals& totals) {
  const test::FaultyRun run;
  VerbsObjects objects{keeps_engines_apart};
  CmObjects ids;
  ASSERT_NO_FATAL_FAILURE(open_all(objects, ids));
  {
    std::vector<std::jthread> threads;
    threads.reserve(thread_count);
    for (int i = 0; i < thread_count; ++i) {
      threads.emplace_back(
          [&, i] { wander(objects, ids, seed * thread_count + i, seed % 2 == 1); });
    }
  }
  AllocationFaults::cancel();
  close_all(objects, ids, seed % 3 == 0);
  totals.successes += objects.successes;
  totals.failures += objects.failures;
  totals.busy_refusals += objects.busy_refusals;
  totals.established += ids.established;
}

std::ptrdiff_t event_descriptors() {
  return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/fd"), [](auto& fd) {
    std::error_code closed;
    return std::filesystem::read_symlink(fd, closed) == "anon_inode:[eventfd]";
  });
}

TEST(Walk, AnyOrderOfCallsIsSurvived) {
  setenv("VERBLINE_ADDR", verbs::own_address().c_str(), 1);
  setenv("VERBLINE_DEVICES", "soft", 1);
  setenv("VERBLINE_LOG", "off", 0);
  const char* setting = std::getenv("VERBLINE_WALK_SEEDS");
  const std::uint64_t seeds = setting != nullptr ? std::stoull(setting) : 12;
  rdmacm::free_devices(rdmacm::get_devices(nullptr));
  const std::ptrdiff_t descriptors = event_descriptors();

  Totals totals;
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    ASSERT_NO_FATAL_FAILURE(walk(seed, seed <= seeds / 2, totals));
    ASSERT_EQ(broken_rule.load(), nullptr) << "seed " << seed << " broke the rule: " << broken_rule;
  }
  EXPECT_EQ(event_descriptors(), descriptors);
  for (const auto& [name, count] : {std::pair{"successful completions", totals.successes},
                                    {"failed completions", totals.failures},
                                    {"refusals to destroy", totals.busy_refusals},
                                    {"ends established", totals.established},
                                    {"failed allocations", AllocationFaults::count()}}) {
    std::cout << name << ": " << count << '\n';
    EXPECT_GT(count, 0) << "the walk never reached " << name;
  }
}

}  // namespace
}  // namespace verbline::walk
