#include "tools/perf/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>

#include "base/failure.hpp"
#include "tools/quantity.hpp"

namespace verbline::tools::perf {
namespace {

constexpr std::uint64_t largest_of_all_sizes = 1 << 23;

constexpr auto tests = std::to_array<Test>({
    {"write-bw", Verb::write, false, "Bandwidth of RDMA WRITE"},
    {"read-bw", Verb::read, false, "Bandwidth of RDMA READ"},
    {"send-bw", Verb::send, false, "Bandwidth of SEND"},
    {"atomic-bw", Verb::atomic, false, "Rate of atomics"},
    {"write-lat", Verb::write, true, "Latency of RDMA WRITE: half a ping-pong"},
    {"read-lat", Verb::read, true, "Latency of RDMA READ: a round trip"},
    {"send-lat", Verb::send, true, "Latency of SEND: half a ping-pong"},
    {"atomic-lat", Verb::atomic, true, "Latency of an atomic: a round trip"},
});

void parse_transport(std::string_view text, Plan& plan) {
  for (const auto transport : {Transport::reliable, Transport::unreliable, Transport::datagram}) {
    plan.transport = transport;
    if (normalized(text) == normalized(name_of(transport))) return;
  }
  throw Failure(EINVAL, "'{}' is not a transport of this tool; use RC, UC or UD", text);
}

void parse_mtu(std::string_view text, Plan& plan) {
  plan.mtu = static_cast<std::uint32_t>(parse_size(text, 256, 4096));
  if (!std::has_single_bit(plan.mtu)) {
    throw Failure(EINVAL, "'{}' is not a path MTU; use 256, 512, 1024, 2048 or 4096", text);
  }
}

void parse_atomic(std::string_view text, Plan& plan) {
  plan.compare_swap = normalized(text) == "cmp_and_swap";
  if (!plan.compare_swap && normalized(text) != "fetch_and_add") {
    throw Failure(EINVAL, "'{}' is not an atomic; use FETCH_AND_ADD or CMP_AND_SWAP", text);
  }
}

template <bool Plan::* Field>
constexpr PlanFlag switch_flag(std::string_view names, std::string_view help) {
  return {names, "", help, [](std::string_view, Plan& plan) { plan.*Field = true; },
          [](const Plan& plan) { return std::string(plan.*Field ? "on" : "off"); }};
}

template <std::uint32_t Plan::* Field, std::uint32_t Most>
constexpr PlanFlag count_flag(std::string_view names, std::string_view help) {
  return {names, "N", help,
          [](std::string_view text, Plan& plan) {
            plan.*Field = static_cast<std::uint32_t>(parse_count(text, 1, Most));
          },
          [](const Plan& plan) { return std::to_string(plan.*Field); }};
}

std::string unless_zero(std::uint64_t value) {
  return value == 0 ? "not given" : std::to_string(value);
}

constexpr auto flags = std::to_array<PlanFlag>({
    {"-s,--size", "BYTES", "Message size, such as 64K (default: 64K; 2 for latency)",
     [](std::string_view text, Plan& plan) { plan.size = parse_size(text, 1, 1U << 31); },
     [](const Plan& plan) {
       return plan.all_sizes || plan.size == 0 ? "not given" : exact_size(plan.size);
     }},
    switch_flag<&Plan::all_sizes>("-a,--all", "Run every power of two from 2 B to 8 MiB"),
    {"-n,--iters", "N", "Messages for each queue pair (default: 5000 for write-bw, else 1000)",
     [](std::string_view text, Plan& plan) { plan.iterations = parse_count(text, 1, 1ULL << 40); },
     [](const Plan& plan) { return unless_zero(plan.iterations); }},
    {"-D,--duration", "SECONDS", "Run each size for this long instead",
     [](std::string_view text, Plan& plan) { plan.duration = parse_seconds(text, 1ms, 720h); },
     [](const Plan& plan) {
       return plan.duration == 0s ? "not given" : fmt::format("{} s", seconds_in(plan.duration));
     }},
    count_flag<&Plan::queue_pairs, 16384>("-q,--qp", "Queue pairs (default: 1)"),
    count_flag<&Plan::send_depth, 65536>("-t,--tx-depth",
                                         "Messages in flight on each (default: 128)"),
    count_flag<&Plan::receive_depth, 65536>("-r,--rx-depth",
                                            "Receives posted on each (default: 512)"),
    switch_flag<&Plan::bidirectional>("-b,--bidirectional", "Both ends send; report the sum"),
    {"-c,--connection", "RC|UC|UD", "Transport (default: RC)", parse_transport,
     [](const Plan& plan) { return std::string(name_of(plan.transport)); }},
    {"-m,--mtu", "BYTES", "Path MTU, 256 to 4096 (default: the most that both ends allow)",
     parse_mtu, [](const Plan& plan) { return unless_zero(plan.mtu); }},
    {"-I,--inline_size", "BYTES", "Send inline up to this size (default: 0; 64 for latency)",
     [](std::string_view text, Plan& plan) { plan.inline_bytes = parse_size(text, 0, 65536); },
     [](const Plan& plan) { return exact_size(*plan.inline_bytes); }},
    count_flag<&Plan::post_list, 65536>("-l,--post_list", "Messages in each post (default: 1)"),
    {"-Q,--cq-mod", "N", "Messages for each completion (default: 100; 1 above 8 KiB)",
     [](std::string_view text, Plan& plan) { plan.signal_every = parse_count(text, 1, 65536); },
     [](const Plan& plan) { return unless_zero(plan.signal_every.value_or(0)); }},
    {"-A,--atomic_type", "TYPE", "FETCH_AND_ADD (default) or CMP_AND_SWAP", parse_atomic,
     [](const Plan& plan) {
       return std::string(plan.compare_swap ? "CMP_AND_SWAP" : "FETCH_AND_ADD");
     }},
    switch_flag<&Plan::events>("-e,--events", "Sleep until completions come, instead of polling"),
    switch_flag<&Plan::verify>("--verify", "Check every byte that arrives; this takes time too"),
});

void refuse_if(bool conflict, std::string_view line) {
  if (conflict) throw Failure(EINVAL, "{}", line);
}

void check_conflicts(const Plan& plan) {
  const Verb verb = plan.test.verb;
  refuse_if(plan.all_sizes && plan.size != 0, "-a and -s both choose the size; drop one of them");
  refuse_if(plan.iterations != 0 && plan.duration != 0s,
            "-n and -D both choose the length of the run; drop one of them");
  refuse_if(verb == Verb::atomic && (plan.all_sizes || (plan.size != 0 && plan.size != 8)),
            "an atomic is always 8 bytes; drop -s and -a");
  refuse_if(verb != Verb::atomic && plan.compare_swap, "-A is for the atomic tests; drop it");
  const bool has_reply = verb == Verb::read || verb == Verb::atomic;
  refuse_if(has_reply && !plan.reliable(), "only RC has READ and atomics; drop -c");
  refuse_if(has_reply && plan.inline_bytes > 0U,
            "READ and atomics send no data to inline; drop -I");
  refuse_if(verb == Verb::write && plan.transport == Transport::datagram,
            "UD has no WRITE; use a send test, or -c UC");
  refuse_if(plan.post_list > plan.send_depth, "-l is more than the send queue holds; raise -t");
  if (!plan.test.latency) return;
  refuse_if(plan.bidirectional || plan.queue_pairs > 1 || plan.post_list > 1,
            "a latency test has one message in flight; drop -b, -q and -l");
  refuse_if(verb == Verb::write && plan.events,
            "write-lat watches memory, which raises no event; drop -e, or use send-lat");
}

void fill_defaults(Plan& plan) {
  const auto& [name, verb, latency, description] = plan.test;
  if (verb == Verb::atomic) plan.size = 8;
  if (plan.size == 0 && latency) plan.size = 2;
  // Datagrams fill the path MTU, which is not known yet.
  if (plan.size == 0 && plan.transport != Transport::datagram) plan.size = 65536;
  if (plan.iterations == 0 && plan.duration == 0s) {
    plan.iterations = verb == Verb::write && !latency ? 5000 : 1000;
  }
  if (!plan.inline_bytes) plan.inline_bytes = latency ? 64 : 0;
}

const Test& test_named(std::string_view name) {
  const auto* test = std::ranges::find(tests, name, &Test::name);
  refuse_if(test == tests.end(), "the other end runs an unknown test; use one version on both");
  return *test;
}

const PlanFlag& flag_named(std::string_view names) {
  const auto* flag = std::ranges::find(flags, names, &PlanFlag::names);
  refuse_if(flag == flags.end(), "the other end has an unknown flag; use one version on both");
  return *flag;
}

}  // namespace

std::span<const Test> all_tests() { return tests; }
std::span<const PlanFlag> plan_flags() { return flags; }

std::string_view name_of(Transport transport) {
  if (transport == Transport::reliable) return "RC";
  return transport == Transport::unreliable ? "UC" : "UD";
}

// Words that each end in a null, which no argument can hold.
std::string Wishes::serialize() const {
  std::string text = test + '\0';
  for (const auto& [names, value] : flags) text.append(names).append(1, '\0').append(value) += '\0';
  return text;
}

Wishes Wishes::deserialize(std::string_view text) {
  const auto next_word = [&text] {
    std::string word(text.substr(0, text.find('\0')));
    text.remove_prefix(std::min(text.size(), word.size() + 1));
    return word;
  };
  Wishes wishes{.test = next_word()};
  while (!text.empty()) {
    const std::string names = next_word();
    wishes.flags[names] = next_word();
  }
  return wishes;
}

Plan Plan::from(const Wishes& wishes) {
  Plan plan{.test = test_named(wishes.test)};
  for (const auto& [names, value] : wishes.flags) flag_named(names).parse(value, plan);
  check_conflicts(plan);
  fill_defaults(plan);
  return plan;
}

Plan Plan::agreed(const Wishes& server, const Wishes& client) {
  const Plan ours = from(server);
  const Plan theirs = from(client);
  std::string differences;
  const auto compare = [&](std::string_view what, std::string_view here, std::string_view there) {
    if (here == there) return;
    differences += fmt::format("{}{} is {} on the server and {} on the client",
                               differences.empty() ? "" : ", ", what, here, there);
  };
  compare("the test", ours.test.name, theirs.test.name);
  for (const auto& [names, value] : server.flags) {
    const PlanFlag& flag = flag_named(names);
    compare(names.substr(names.find("--")), flag.show(ours), flag.show(theirs));
  }
  if (!differences.empty()) {
    throw Failure(EINVAL,
                  "the ends differ: {}; run the same test on both, and give its flags to "
                  "the client alone or to both alike",
                  differences);
  }
  return theirs;
}

std::vector<std::uint64_t> Plan::sizes(std::uint32_t path_mtu) const {
  const bool datagrams = transport == Transport::datagram;
  if (all_sizes) {
    std::vector<std::uint64_t> all;
    const std::uint64_t last = datagrams ? path_mtu : largest_of_all_sizes;
    for (std::uint64_t bytes = 2; bytes <= last; bytes *= 2) all.push_back(bytes);
    return all;
  }
  if (datagrams && size > path_mtu) {
    throw Failure(EMSGSIZE, "a UD message cannot be {}; give -s up to the path MTU, {}",
                  exact_size(size), path_mtu);
  }
  return {size != 0 ? size : path_mtu};
}

}  // namespace verbline::tools::perf
