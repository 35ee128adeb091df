#include "tools/perf/report.hpp"

#include <algorithm>
#include <array>

#include "tools/json.hpp"
#include "tools/output.hpp"
#include "tools/quantity.hpp"

namespace verbline::tools::perf {
namespace {

constexpr std::size_t histogram_bands = 20;
constexpr double longest_bar = 40;

double real(std::uint64_t count) { return static_cast<double>(count); }

// Messages that went one way, and how many of them are known to be lost.
struct Direction {
  std::uint64_t delivered;
  std::uint64_t lost;
  double rate;
};

bool counts_loss(const Plan& plan) {
  return !plan.reliable() && (plan.test.latency || plan.test.verb == Verb::send || plan.verify);
}

Direction direction_of(const Plan& plan, const Tally& from, const Tally& to) {
  std::uint64_t delivered = from.sent - from.unanswered;
  if (counts_loss(plan) && !plan.test.latency) delivered = std::min(from.sent, to.arrived);
  return {delivered, from.sent - delivered, from.seconds > 0 ? real(delivered) / from.seconds : 0};
}

// One size's figures, flat, as every format has them. What is not known is null.
Json figures_of(const Plan& plan, std::uint64_t size, const Tally& client, const Tally& server) {
  const Direction out = direction_of(plan, client, server);
  const Direction back = direction_of(plan, server, client);
  const double rate = out.rate + back.rate;
  Json row = {{"size_bytes", size},
              {"messages", out.delivered + back.delivered},
              {"seconds", std::max(client.seconds, plan.bidirectional ? server.seconds : 0)}};
  if (plan.test.latency) {
    const Histogram& times = client.latency;
    const auto in_us = [&](double time) { return times.count() > 0 ? Json(time / 1e3) : Json(); };
    row["min_us"] = in_us(times.least());
    row["p50_us"] = in_us(times.percentile(50));
    row["p90_us"] = in_us(times.percentile(90));
    row["p99_us"] = in_us(times.percentile(99));
    row["p99_9_us"] = in_us(times.percentile(99.9));
    row["max_us"] = in_us(times.most());
    row["mean_us"] = in_us(times.mean());
  } else {
    row["gbit_per_s"] = rate * real(size) * 8 / 1e9;
    row["mib_per_s"] = rate * real(size) / (1 << 20);
    row["messages_per_s"] = rate;
  }
  const auto if_soft = [&](Json value) {
    return client.is_soft != 0 || server.is_soft != 0 ? std::move(value) : Json();
  };
  row["client_cpu_percent"] = client.cpu * 100;
  row["server_cpu_percent"] = server.cpu * 100;
  row["mode"] = if_soft(client.extended != 0 || server.extended != 0 ? "extended" : "standard");
  row["packets"] = if_soft(client.packets_sent + server.packets_sent);
  row["retransmissions"] = if_soft(client.retransmissions + server.retransmissions);
  row["paths"] = if_soft(std::max(client.paths_in_use, server.paths_in_use));
  row["lost_messages"] = plan.reliable() || counts_loss(plan) ? Json(out.lost + back.lost) : Json();
  row["verified_bytes"] = client.verified_bytes + server.verified_bytes;
  return row;
}

class JsonReport final : public Report {
 public:
  explicit JsonReport(const Setting& setting) : plan_(setting.plan) {
    document_ = {{"test", plan_.test.name},
                 {"transport", name_of(plan_.transport)},
                 {"queue_pairs", plan_.queue_pairs},
                 {"tx_depth", plan_.send_depth},
                 {"post_list", plan_.post_list},
                 {"inline_bytes", *plan_.inline_bytes},
                 {"mtu", setting.path_mtu},
                 {"bidirectional", plan_.bidirectional},
                 {"events", plan_.events},
                 {"verify", plan_.verify},
                 {"client", describe(setting.client)},
                 {"server", describe(setting.server)},
                 {"interrupted", false},
                 {"results", Json::array()}};
  }

  void add(std::uint64_t size, const Tally& client, const Tally& server) override {
    Json row = figures_of(plan_, size, client, server);
    client.latency.for_each_band(histogram_bands, [&](double from, double below, auto count) {
      row["histogram"].push_back(
          {{"from_us", from / 1e3}, {"below_us", below / 1e3}, {"count", count}});
    });
    document_["results"].push_back(std::move(row));
  }

  void finish(bool interrupted) override {
    document_["interrupted"] = interrupted;
    print(json_text(document_, 2));
  }

 private:
  static Json describe(const Identity& end) {
    return {{"device", end.device},
            {"link", end.link.empty() ? Json() : Json(end.link)},
            {"address", end.address}};
  }

  const Plan& plan_;
  Json document_;
};

// Every cell is a number or one of our own words, so none needs quotes.
class CsvReport final : public Report {
 public:
  explicit CsvReport(const Setting& setting) : plan_(setting.plan) {}

  void add(std::uint64_t size, const Tally& client, const Tally& server) override {
    std::string headings = "test,transport,queue_pairs";
    std::string cells =
        fmt::format("{},{},{}", plan_.test.name, name_of(plan_.transport), plan_.queue_pairs);
    const Json row = figures_of(plan_, size, client, server);
    for (const auto& [name, value] : row.items()) {
      headings += ',' + name;
      cells += ',';
      if (!value.is_null()) cells += value.is_string() ? value.get<std::string>() : value.dump();
    }
    print((std::exchange(first_, false) ? headings + '\n' : "") + cells + '\n');
  }

  void finish(bool) override {}

 private:
  const Plan& plan_;
  bool first_ = true;
};

class TextReport final : public Report {
 public:
  TextReport(const Setting& setting, bool gigabits) : plan_(setting.plan) {
    columns_.push_back({"messages", "messages", 10});
    if (plan_.test.latency) {
      columns_.insert(columns_.end(), {{"min", "min_us", 7, 2},
                                       {"median", "p50_us", 7, 2},
                                       {"99%", "p99_us", 8, 2},
                                       {"99.9%", "p99_9_us", 8, 2},
                                       {"max", "max_us", 9, 2},
                                       {"mean", "mean_us", 7, 2}});
    } else {
      columns_.push_back(gigabits ? Column{"Gb/s", "gbit_per_s", 9, 3}
                                  : Column{"MiB/s", "mib_per_s", 9, 2});
      columns_.push_back({"messages/s", "messages_per_s", 11});
    }
    if (counts_loss(plan_)) columns_.push_back({"lost", "lost_messages", 7});
    if (plan_.reliable()) columns_.push_back({"resent", "retransmissions", 7});
    columns_.push_back({"paths", "paths", 5});
    print(introduction(setting));
  }

  void add(std::uint64_t size, const Tally& client, const Tally& server) override {
    const Json row = figures_of(plan_, size, client, server);
    std::string line = fmt::format("{:>8}", exact_size(size));
    for (const Column& column : columns_) {
      const Json& value = row[column.key];
      line += value.is_null()
                  ? fmt::format(" {:>{}}", "-", column.width)
                  : fmt::format(" {:{}.{}f}", value.get<double>(), column.width, column.decimals);
    }
    print(line + fmt::format(" {:4.0f}% {:3.0f}%\n", client.cpu * 100, server.cpu * 100));
    if (!plan_.all_sizes) print_histogram(client.latency);
    verified_bytes_ += row["verified_bytes"].get<double>();
    if (row["mode"].is_string() && mode_ != "extended") mode_ = row["mode"];
  }

  void finish(bool interrupted) override {
    std::string notes = "\nCPU is the client's, then the server's; 100% is one core.\n";
    if (mode_ == "extended")
      notes += "Extended mode: selective retransmission, sprayed over paths.\n";
    if (mode_ == "standard") notes += "Standard mode: plain RoCE v2.\n";
    if (!plan_.reliable() && !counts_loss(plan_)) {
      notes += "This is the rate of sending. To count what arrives over UC, add --verify.\n";
    }
    if (plan_.verify)
      notes += fmt::format("Verified {}: every byte is right.\n", rounded_size(verified_bytes_));
    if (interrupted) notes += "Interrupted: the last row covers what had run.\n";
    print(notes);
  }

 private:
  struct Column {
    const char* heading;
    const char* key;
    int width;
    int decimals = 0;
  };

  static std::string describe(const Identity& end) {
    return printable(fmt::format("{} on {}{}", end.address, end.device,
                                 end.link.empty() ? "" : fmt::format(" ({} link)", end.link)));
  }

  std::string introduction(const Setting& setting) const {
    std::string text =
        fmt::format("{}: {}, MTU {}", plan_.test.name, name_of(plan_.transport), setting.path_mtu);
    if (plan_.test.latency) {
      const bool halved = plan_.test.verb == Verb::write || plan_.test.verb == Verb::send;
      text += halved ? ", microseconds one way" : ", microseconds for a round trip";
    } else {
      text += fmt::format(", {} queue pair{} of depth {}{}", plan_.queue_pairs,
                          plan_.queue_pairs == 1 ? "" : "s", plan_.send_depth,
                          plan_.bidirectional ? ", both directions summed" : "");
    }
    text += fmt::format("\nclient {}\nserver {}\n\n{:>8}", describe(setting.client),
                        describe(setting.server), "size");
    for (const Column& column : columns_)
      text += fmt::format(" {:>{}}", column.heading, column.width);
    return text + fmt::format(" {:>10}\n", "CPU");
  }

  static void print_histogram(const Histogram& times) {
    if (times.count() == 0) return;
    std::uint64_t tallest = 0;
    times.for_each_band(histogram_bands,
                        [&](double, double, auto count) { tallest = std::max(tallest, count); });
    Table table{"from", "below", "count", "<"};
    times.for_each_band(histogram_bands, [&](double from, double below, auto count) {
      const auto length =
          static_cast<std::size_t>(std::ceil(longest_bar * real(count) / real(tallest)));
      table.add({rounded_time(from), rounded_time(below), std::to_string(count),
                 std::string(length, '#')});
    });
    print('\n' + table.text(" "));
  }

  const Plan& plan_;
  std::vector<Column> columns_;
  double verified_bytes_ = 0;
  std::string mode_;
};

}  // namespace

std::unique_ptr<Report> Report::start(Format format, bool gigabits, const Setting& setting) {
  if (format == Format::json) return std::make_unique<JsonReport>(setting);
  if (format == Format::csv) return std::make_unique<CsvReport>(setting);
  return std::make_unique<TextReport>(setting, gigabits);
}

}  // namespace verbline::tools::perf
