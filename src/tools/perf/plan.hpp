#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>
#include <verbline/queue_pair.hpp>

#include "base/time.hpp"

namespace verbline::tools::perf {

enum class Verb { write, read, send, atomic };

struct Test {
  std::string_view name;
  Verb verb;
  bool latency;
  std::string_view description;
};

std::span<const Test> all_tests();

// What was typed for a test: its name, and the text of each PlanFlag that was given.
struct Wishes {
  std::string test;
  std::map<std::string, std::string> flags;

  std::string serialize() const;
  static Wishes deserialize(std::string_view text);
};

// All that the two ends must agree on.
struct Plan {
  Test test{};
  std::uint64_t size = 0;
  bool all_sizes = false;
  // For each queue pair. Zero in a timed run.
  std::uint64_t iterations = 0;
  Duration duration{};
  std::uint32_t queue_pairs = 1;
  std::uint32_t send_depth = 128;
  std::uint32_t receive_depth = 512;
  bool bidirectional = false;
  Transport transport = Transport::reliable;
  std::uint32_t mtu = 0;
  std::optional<std::uint32_t> inline_bytes;
  std::uint32_t post_list = 1;
  std::optional<std::uint32_t> signal_every;
  bool compare_swap = false;
  bool events = false;
  bool verify = false;

  // Fills in the defaults. Throws Failure on a bad value or a conflict.
  static Plan from(const Wishes& wishes);
  // The server follows the client in all that it was not told itself. Throws Failure, naming each
  // thing that differs.
  static Plan agreed(const Wishes& server, const Wishes& client);

  // Throws Failure if a datagram cannot hold the size.
  std::vector<std::uint64_t> sizes(std::uint32_t path_mtu) const;
  bool reliable() const { return transport == Transport::reliable; }
};

struct PlanFlag {
  std::string_view names;
  // Empty for a switch.
  std::string_view value_name;
  std::string_view help;
  void (*parse)(std::string_view text, Plan& plan);
  std::string (*show)(const Plan& plan);
};

std::span<const PlanFlag> plan_flags();

std::string_view name_of(Transport transport);

}  // namespace verbline::tools::perf
