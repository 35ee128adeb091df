// A store with an index and a heap of values, searched in three ways: by two one-sided READs, by
// asking the server's program, and in one round trip to a handler in the server's device.
#include <cstring>

#include "example.hpp"

namespace {

struct Entry {
  std::uint64_t key = 0;  // Zero marks a free slot.
  std::uint64_t place = 0;
};

using Value = std::array<std::uint64_t, 8>;

// What the server tells a client.
struct Store {
  verbline::RemoteSpan<std::byte> memory;
  // Absent on a real NIC. A key written here comes back as its value when it is read.
  verbline::RemoteSpan<Value> desk;
};

constexpr std::uint64_t key_count = 2000;
constexpr std::size_t slot_count = 8192;
// A key lies within this many slots of its home, so one READ always finds its entry.
constexpr std::size_t neighbourhood = 8;

struct Tables {
  std::array<Entry, slot_count + neighbourhood> index;
  std::array<Value, key_count> heap;
};

std::size_t home_of(std::uint64_t key) { return (key * 0x9e3779b97f4a7c15 >> 32) % slot_count; }
Value value_of(std::uint64_t key) { return {key * key, 1, 2, 3, 4, 5, 6, key}; }

Entry& find(std::span<Entry> entries, std::uint64_t key) {
  for (Entry& entry : entries.first(neighbourhood)) {
    if (entry.key == key) return entry;
  }
  throw std::runtime_error("key " + std::to_string(key) + " is not in the table");
}

void serve(const example::Setup& setup, verbline::Listener& listener) {
  using verbline::Access;
  const verbline::Region<Tables> tables(setup.device, 1, Access::remote_read);
  const auto near = [&](std::uint64_t key) {
    return std::span(tables[0].index).subspan(home_of(key));
  };
  const auto get = [&](std::uint64_t key) { return tables[0].heap[find(near(key), key).place]; };
  for (std::uint64_t key = 1; key <= key_count; ++key) {
    find(near(key), 0) = {key, key_count - key};
    tables[0].heap[key_count - key] = value_of(key);
  }

  // Each client would get a desk of its own.
  const verbline::Region<Value> desk(setup.device, 1, Access::remote_write | Access::remote_read);
  Store store{tables.remote()};
  if (setup.device.is_soft()) {
    const auto answer_read = [&](const verbline::RemoteAccess& read) {
      if (read.reply.size() != sizeof(Value)) return verbline::Outcome::refuse;
      std::memcpy(read.reply.data(), get(desk[0][0]).data(), sizeof(Value));
      return verbline::Outcome::handled;
    };
    verbline::set_handler(desk, answer_read, {.operations = Access::remote_read});
    store.desk = desk.remote();
  }

  const verbline::Region<std::uint64_t> question(setup.device, 1);
  const verbline::Region<Value> answer(setup.device, 1);
  verbline::QueuePair qp(setup.device);
  qp.post(verbline::Receive{.into = question}).or_throw();
  listener.next().accept(qp, store);

  // Only RPCs come by here. The other two ways need none of this code.
  while (qp.receives().wait().status().ok()) {
    answer[0] = get(question[0]);
    qp.post(verbline::Receive{.into = question}).or_throw();
    qp.post(verbline::Send{.from = answer}).or_throw();
    if (!qp.sends().wait().status().ok()) break;
  }
}

void look_up(const example::Setup& setup) {
  const verbline::Region<std::uint64_t> question(setup.device, 1);
  const verbline::Region<Entry> entries(setup.device, neighbourhood);
  const verbline::Region<Value> answer(setup.device, 1);
  verbline::QueuePair qp(setup.device);
  const auto store = qp.connect(setup.host, setup.port).as<Store>();

  const auto measure = [&](const char* name, const std::function<void(std::uint64_t)>& fetch) {
    const double seconds = example::seconds_taken([&] {
      for (std::uint64_t key = 1; key <= key_count; ++key) {
        fetch(question[0] = key);
        if (answer[0] != value_of(key)) throw std::runtime_error("a wrong value came back");
      }
    });
    std::printf("%-7s %7.1f us a lookup, all values right\n", name, seconds * 1e6 / key_count);
  };
  const auto read = [&](std::size_t offset, const auto& into) {
    example::complete(
        qp, verbline::Read{.from = store.memory.subspan(offset, into.size_bytes()), .into = into});
  };

  measure("READs", [&](std::uint64_t key) {
    read(offsetof(Tables, index) + home_of(key) * sizeof(Entry), entries);
    read(offsetof(Tables, heap) + find(entries, key).place * sizeof(Value), answer);
  });
  measure("RPC", [&](std::uint64_t) {
    qp.post(verbline::Receive{.into = answer}).or_throw();
    example::complete(qp, verbline::Send{.from = question});
    qp.receives().wait().or_throw();
  });
  if (store.desk.size() == 0) return;
  measure("handler", [&](std::uint64_t) {
    qp.post({verbline::Write{
                 .from = question, .to = store.desk, .flags = verbline::Flags::unsignaled},
             verbline::Read{.from = store.desk, .into = answer}})
        .or_throw();
    qp.sends().wait().or_throw();
  });
}

}  // namespace

int main(int argc, char** argv) { return example::run(argc, argv, serve, look_up); }
