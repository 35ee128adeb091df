#include <gtest/gtest.h>
#include <sys/socket.h>

#include <atomic>
#include <future>
#include <thread>

#include "tools/perf/pattern.hpp"
#include "tools/perf/rig.hpp"
#include "tools/quantity.hpp"
#include "tools/stat/views.hpp"

namespace verbline::tools {
namespace {

using namespace perf;

template <typename Call>
std::string failure_of(Call&& call) {
  try {
    call();
  } catch (const std::exception& failure) {
    return failure.what();
  }
  return "";
}

bool holds(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

TEST(Quantity, TakesSizesAsPeopleTypeThem) {
  for (const char* text :
       {"65536", "64K", "64k", "64KiB", " 64 kb ", "65,536", "0x10000", "0.0625M"}) {
    EXPECT_EQ(parse_size(text, 1, 1 << 30), 65536U) << text;
  }
  for (const char* text :
       {"", "K", "-1", "0", "1.5", "1,5K", "2G", "1e400", "nan", "inf", "64KK", "6 4"}) {
    EXPECT_THROW(parse_size(text, 1, 1 << 30), Failure) << text;
  }
  EXPECT_EQ(parse_count("1.5k", 1, 10000), 1500U);
  EXPECT_EQ(parse_count("010", 1, 100), 10U);
  EXPECT_EQ(parse_seconds("200 ms", 1ms, 1h), 200ms);
  EXPECT_EQ(parse_seconds("2m", 1ms, 1h), 2min);
  EXPECT_THROW(parse_seconds("0", 1ms, 1h), Failure);
  EXPECT_EQ(parse_seconds("1.5\u00b5s", 1ns, 1h), 1500ns);
  for (const char* text : {"100G", "100Gb/s", "100gbps", "100 gbit", "1e11"}) {
    EXPECT_EQ(parse_bit_rate(text, 1, 1e12), 1e11) << text;
  }
  EXPECT_THROW(parse_bit_rate("10GB/s", 1, 1e12), Failure);
  EXPECT_DOUBLE_EQ(parse_percent("0.5 %", 1), parse_percent("0.005", 1));
  EXPECT_THROW(parse_percent("1", 1), Failure);
}

TEST(Quantity, RoundsToThreeDigits) {
  EXPECT_EQ(exact_size(1 << 23), "8 MiB");
  EXPECT_EQ(exact_size(1025), "1025 B");
  EXPECT_EQ(rounded_count(0), "0");
  EXPECT_EQ(rounded_count(999'600), "1.00 M");
  EXPECT_EQ(rounded_bit_rate(1.25e9), "10.0 Gb/s");
  EXPECT_EQ(rounded_time(18'240), "18.2 us");
}

TEST(Histogram, PercentilesAreWithinAPercentOfTheTruth) {
  SeededRandom random(1);
  Histogram histogram;
  std::vector<std::uint64_t> times(10'000);
  for (auto& time : times) histogram.add(time = random.next() >> (34 + random.below(25)));
  std::ranges::sort(times);
  for (const double percent : {1.0, 50.0, 90.0, 99.0, 99.9, 100.0}) {
    const auto truth = static_cast<double>(times[std::lround(percent * 100) - 1]);
    EXPECT_NEAR(histogram.percentile(percent), truth, truth * 0.008) << percent;
  }
  EXPECT_EQ(histogram.most(), times.back());
  int bands = 0;
  histogram.for_each_band(16, [&](double from, double below, std::uint64_t count) {
    ++bands;
    EXPECT_EQ(count, std::ranges::count_if(
                         times, [&](double time) { return time >= from && time < below; }));
  });
  EXPECT_TRUE(bands >= 8 && bands <= 16) << bands;
}

TEST(Pattern, ShowsAnyWrongByteAndAnyOtherMessage) {
  std::vector<std::byte> bytes(29);
  Pattern(1, 2).fill(bytes);
  Pattern(1, 2).check(bytes);
  EXPECT_THROW(Pattern(1, 3).check(bytes), Failure);
  EXPECT_THROW(Pattern(2, 2).check(bytes), Failure);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] ^= std::byte{1};
    EXPECT_TRUE(holds(failure_of([&] { Pattern(1, 2).check(bytes); }), fmt::format("byte {} ", i)));
    bytes[i] ^= std::byte{1};
  }
}

TEST(Plan, TheServerFollowsTheClientUnlessToldOtherwise) {
  const Wishes client{"send-bw", {{"-s,--size", "4K"}, {"-q,--qp", "2"}, {"--verify", ""}}};
  const Plan plan =
      Plan::agreed({"send-bw", {{"-s,--size", "4096"}}}, Wishes::deserialize(client.serialize()));
  EXPECT_EQ(plan.queue_pairs, 2U);
  EXPECT_TRUE(plan.verify);
  const std::string told =
      failure_of([&] { Plan::agreed({"read-bw", {{"-q,--qp", "3"}}}, client); });
  EXPECT_TRUE(holds(told, "the test is read-bw on the server and send-bw on the client")) << told;
  EXPECT_TRUE(holds(told, "--qp is 3 on the server and 2 on the client")) << told;
  EXPECT_THROW(Plan::from({"send-bw", {{"--unheard-of", "1"}}}), Failure);
}

// Runs both ends while a thread keeps spoiling the data at its source. Returns what they said.
std::string complaints_about_spoiled(const std::string& test) {
  setenv("VERBLINE_ADDR", "127.5.0.2", 1);
  const Device device = Device::open({.toward = "127.5.0.2"});
  const Plan plan =
      Plan::from({test, {{"--verify", ""}, {"-D,--duration", "20"}, {"-r,--rx-depth", "1"}}});
  std::array<int, 2> sockets{};
  socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data());
  const auto run = [&](bool is_client) {
    return failure_of([&] {
      Control control(stream_over(Socket{Descriptor(sockets[is_client ? 0 : 1])}), "peer");
      const End end{plan, device, control, is_client};
      Rig rig(end, plan.test.verb == Verb::atomic ? 8 : 1 << 20);
      const std::jthread spoiler([&](const std::stop_token& stop) {
        const auto source = rig.source(0, 0);
        for (; !stop.stop_requested(); std::this_thread::sleep_for(100us)) {
          std::atomic_ref(source[source.size() / 2]).store(std::byte{0x55});
        }
      });
      plan.test.latency ? measure_latency(end, rig) : measure_bandwidth(end, rig);
    });
  };
  auto server = std::async(std::launch::async, run, false);
  const std::string client = run(true);
  return client + " / " + server.get();
}

TEST(Verify, CatchesSpoiledDataInEveryTest) {
  for (const perf::Test& test : all_tests()) {
    const std::string said = complaints_about_spoiled(std::string(test.name));
    EXPECT_TRUE(holds(said, "--verify failed")) << test.name << ": " << said;
  }
}

Json report(int sent, int qp_sent) {
  return {{"pid", 7},
          {"answering", true},
          {"command", "a\"b\\c\nd\033"},
          {"link", "udp"},
          {"counters", {{"packets_sent", sent}, {"drop_bad_icrc", 2}}},
          {"queue_pairs",
           {{{"qpn", 256}, {"mode", "extended"}, {"counters", {{"packets_sent", qp_sent}}}}}}};
}

TEST(Stat, RatesFollowEachItemAndSurviveARestart) {
  Json now = report(300, 10);
  stat::add_rates(now, report(100, 50), 2);
  EXPECT_EQ(now["rates"]["packets_sent"], 100);
  EXPECT_EQ(now["rates"]["drop_bad_icrc"], 0);
  EXPECT_EQ(now["queue_pairs"][0]["rates"]["packets_sent"], 5);
}

TEST(Stat, AProcessNameStaysText) {
  const Json processes = Json::array({report(1, 1)});
  const std::string text = stat::as_text(processes, false);
  EXPECT_TRUE(holds(text, "(a\"b\\c?d?)") && holds(text, "bad icrc")) << text;
  const std::string metrics = stat::as_prometheus(processes);
  EXPECT_TRUE(holds(
      metrics,
      "# TYPE verbline_drops_total counter\n"
      "verbline_drops_total{pid=\"7\",command=\"a\\\"b\\\\c\\nd\033\",reason=\"bad_icrc\"} 2\n"))
      << metrics;
  EXPECT_TRUE(holds(metrics, "qpn=\"256\",mode=\"extended\"} 1\n")) << metrics;
}

}  // namespace
}  // namespace verbline::tools
