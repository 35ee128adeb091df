// What the C++ API costs over raw verbs: the same 8-byte traffic on the same queue pairs, in short
// alternating slices, so that the host's noise meets both alike.
//   api_cost [ADDRESS]
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>
#include <verbline/verbline.hpp>

namespace {

using namespace verbline;

constexpr int slices = 201;
constexpr std::size_t burst = 64;

class Loop {
 public:
  explicit Loop(const Device& device)
      : memory_(device, 2, Access::remote_write),
        near_(device, {.inline_bytes = 0}),
        far_(device, {.inline_bytes = 0}) {
    near_.connect(far_.endpoint());
    far_.connect(near_.endpoint());
    batch_.reserve(burst);
  }

  void api_writes() {
    for (std::size_t i = 0; i < burst; ++i) near_.post(write(i)).or_throw();
    api_reap(near_.sends(), burst);
  }

  void raw_writes() {
    for (std::size_t i = 0; i < burst; ++i) {
      ibv_send_wr request = raw_request(i, IBV_WR_RDMA_WRITE);
      raw_post(request);
    }
    raw_reap(near_.sends().native(), burst);
  }

  void api_batch() {
    batch_.clear();
    for (std::size_t i = 0; i < burst; ++i) batch_.emplace_back(write(i));
    near_.post(batch_).or_throw();
    api_reap(near_.sends(), burst);
  }

  void raw_batch() {
    for (std::size_t i = 0; i < burst; ++i) {
      chain_[i] = raw_request(i, IBV_WR_RDMA_WRITE);
      if (i > 0) chain_[i - 1].next = &chain_[i];
    }
    raw_post(chain_[0]);
    raw_reap(near_.sends().native(), burst);
  }

  void api_send() {
    far_.post(Receive{.into = sink_}).or_throw();
    near_.post(Send{.from = source_}).or_throw();
    api_reap(far_.receives(), 1);
    api_reap(near_.sends(), 1);
  }

  void raw_send() {
    ibv_recv_wr receive{.sg_list = &sink_entry_, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(far_native_, &receive, &refused) == 0);
    ibv_send_wr request = raw_request(0, IBV_WR_SEND);
    raw_post(request);
    raw_reap(far_.receives().native(), 1);
    raw_reap(near_.sends().native(), 1);
  }

 private:
  static void require(bool succeeded) {
    if (!succeeded) Status(Status::device_failure).or_throw();
  }

  static ibv_sge entry_of(Span<std::uint64_t> span) {
    return {reinterpret_cast<std::uintptr_t>(span.data()), 8,
            static_cast<std::uint32_t>(span.key())};
  }

  Write write(std::uint64_t id) const { return {.from = source_, .to = target_, .id = id}; }

  ibv_send_wr raw_request(std::uint64_t id, ibv_wr_opcode opcode) {
    return {.wr_id = id,
            .sg_list = &source_entry_,
            .num_sge = 1,
            .opcode = opcode,
            .send_flags = IBV_SEND_SIGNALED,
            .wr = {.rdma = {target_.address(), static_cast<std::uint32_t>(target_.key())}}};
  }

  void raw_post(ibv_send_wr& first) {
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(near_native_, &first, &refused) == 0);
  }

  void api_reap(CompletionQueue& queue, std::size_t count) {
    while (count > 0) {
      for (const Completion& completion : queue.poll(room_)) {
        completion.status().or_throw();
        --count;
      }
    }
  }

  void raw_reap(ibv_cq* queue, std::size_t count) {
    while (count > 0) {
      const int found = ibv_poll_cq(queue, burst, raw_room_.data());
      require(found >= 0);
      for (int i = 0; i < found; ++i, --count) require(raw_room_[i].status == IBV_WC_SUCCESS);
    }
  }

  Region<std::uint64_t> memory_;
  QueuePair near_;
  QueuePair far_;
  ibv_qp* near_native_ = near_.native();
  ibv_qp* far_native_ = far_.native();
  Span<std::uint64_t> source_ = memory_.first(1);
  Span<std::uint64_t> sink_ = memory_.subspan(1);
  RemoteSpan<std::uint64_t> target_ = memory_.remote().subspan(1);
  ibv_sge source_entry_ = entry_of(source_);
  ibv_sge sink_entry_ = entry_of(sink_);
  std::vector<Work> batch_;
  std::array<ibv_send_wr, burst> chain_{};
  std::array<Completion, burst> room_;
  std::array<ibv_wc, burst> raw_room_{};
};

using Step = void (Loop::*)();

double nanoseconds_each(Loop& loop, Step step, std::size_t messages) {
  constexpr int repeats = 50;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) (loop.*step)();
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / static_cast<double>(repeats * messages);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void compare(Loop& loop, const char* name, Step raw, Step api, std::size_t messages) {
  std::vector<double> raw_times(slices), api_times(slices), ratios(slices);
  for (int i = 0; i < slices; ++i) {
    if (i % 2 == 0) raw_times[i] = nanoseconds_each(loop, raw, messages);
    api_times[i] = nanoseconds_each(loop, api, messages);
    if (i % 2 != 0) raw_times[i] = nanoseconds_each(loop, raw, messages);
    ratios[i] = api_times[i] / raw_times[i];
  }
  std::printf("%-26s %8.0f %8.0f %+7.1f%%\n", name, median(raw_times), median(api_times),
              (median(ratios) - 1) * 100);
}

}  // namespace

int main(int argc, char** argv) try {
  const Device device = Device::open({.toward = argc > 1 ? argv[1] : "127.0.0.1"});
  Loop loop(device);
  std::printf("ns a message on %s, medians of %d slices\n%-26s %8s %8s %8s\n",
              device.name().c_str(), slices, "", "verbs", "API", "cost");
  compare(loop, "WRITE, posted one by one", &Loop::raw_writes, &Loop::api_writes, burst);
  compare(loop, "WRITE, 64 in a post", &Loop::raw_batch, &Loop::api_batch, burst);
  compare(loop, "SEND, one in flight", &Loop::raw_send, &Loop::api_send, 1);
} catch (const Error& error) {
  std::fprintf(stderr, "api_cost: %s\n", error.what());
  return 1;
}
