// A hash table that clients search with one-sided READs, timed against asking the server by RPC.
#include "example.hpp"

namespace {

struct Entry {
  std::uint64_t key = 0;  // Zero marks a free slot.
  std::uint64_t value = 0;
};

constexpr std::uint64_t key_count = 2000;
constexpr std::size_t slot_count = 8192;
// A key lies within this many slots of its home, so one READ always finds it.
constexpr std::size_t neighbourhood = 8;

std::size_t home_of(std::uint64_t key) { return (key * 0x9e3779b97f4a7c15 >> 32) % slot_count; }
std::uint64_t value_of(std::uint64_t key) { return key * key; }

Entry& find(verbline::Span<Entry> entries, std::uint64_t key) {
  for (Entry& entry : entries) {
    if (entry.key == key) return entry;
  }
  throw std::runtime_error("key " + std::to_string(key) + " is not in the table");
}

void serve(const example::Setup& setup, verbline::Listener& listener) {
  const verbline::Region<Entry> table(setup.device, slot_count + neighbourhood,
                                      verbline::Access::remote_read);
  const auto near = [&](std::uint64_t key) { return table.subspan(home_of(key), neighbourhood); };
  for (std::uint64_t key = 1; key <= key_count; ++key) find(near(key), 0) = {key, value_of(key)};

  const verbline::Region<Entry> question(setup.device, 1);
  const verbline::Region<Entry> answer(setup.device, 1);
  verbline::QueuePair qp(setup.device);
  qp.post(verbline::Receive{.into = question}).or_throw();
  listener.next().accept(qp, table.remote());

  // Only RPCs come by here. READs need none of this code.
  while (qp.receives().wait().status().ok()) {
    answer[0] = find(near(question[0].key), question[0].key);
    qp.post(verbline::Receive{.into = question}).or_throw();
    qp.post(verbline::Send{.from = answer}).or_throw();
    if (!qp.sends().wait().status().ok()) break;
  }
}

void measure(const char* name, const std::function<Entry(std::uint64_t)>& get) {
  const double seconds = example::seconds_taken([&] {
    for (std::uint64_t key = 1; key <= key_count; ++key) {
      example::require(get(key).value == value_of(key), "a wrong value came back");
    }
  });
  std::printf("%-4s %7.1f us a lookup, all values right\n", name, seconds * 1e6 / key_count);
}

void look_up(const example::Setup& setup) {
  const verbline::Region<Entry> question(setup.device, 1);
  const verbline::Region<Entry> answer(setup.device, neighbourhood);
  verbline::QueuePair qp(setup.device);
  const auto table = qp.connect(setup.host, setup.port).as<verbline::RemoteSpan<Entry>>();

  measure("READ", [&](std::uint64_t key) {
    example::complete(
        qp, verbline::Read{.from = table.subspan(home_of(key), neighbourhood), .into = answer});
    return find(answer, key);
  });
  measure("RPC", [&](std::uint64_t key) {
    question[0].key = key;
    qp.post(verbline::Receive{.into = answer}).or_throw();
    example::complete(qp, verbline::Send{.from = question});
    qp.receives().wait().or_throw();
    return answer[0];
  });
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, serve, look_up); }
