// The largest message, in little memory: its 32 pieces overlap, each a page further on than the
// last.
#include <array>
#include <cstring>

#include "base/random.hpp"
#include "verbs/fixture.hpp"

namespace verbline::verbs {
namespace {

constexpr std::size_t piece_count = 32;
constexpr std::uint32_t piece_size = 64 << 20;
constexpr std::size_t step = 4096;
constexpr std::size_t span = piece_size + piece_count * step;

TEST_F(Verbs, TwoGibibytesArriveAndOneByteMoreIsRefusedAtOnce) {
  std::vector<std::uint64_t> from(span / 8);
  std::vector<std::uint64_t> to(span / 8);
  SeededRandom random(1);
  for (std::uint64_t& word : from) word = random.next();
  const ibv_mr* source = own(reg_mr(pd, from.data(), span, 0), dereg_mr);
  const ibv_mr* target = own(reg_mr(pd, to.data(), span, IBV_ACCESS_LOCAL_WRITE), dereg_mr);
  std::array<ibv_sge, piece_count> gather{};
  std::array<ibv_sge, piece_count> scatter{};
  for (std::size_t i = 0; i < piece_count; ++i) {
    gather[i] = {reinterpret_cast<std::uintptr_t>(&from[i]), piece_size, source->lkey};
    scatter[i] = {reinterpret_cast<std::uintptr_t>(&to[i * step / 8]), piece_size, target->lkey};
  }
  ibv_qp_init_attr_ex init = qp_init();
  init.cap.max_send_sge = init.cap.max_recv_sge = piece_count;
  ibv_qp* const qp = looped_qp(init);
  ibv_recv_wr room{.sg_list = scatter.data(), .num_sge = piece_count};
  ASSERT_EQ(ibv_post_recv(qp, &room, nullptr), 0);

  ibv_send_wr send{.sg_list = gather.data(), .num_sge = piece_count, .opcode = IBV_WR_SEND};
  ++gather.back().length;
  EXPECT_EQ(ibv_post_send(qp, &send, nullptr), EINVAL);
  --gather.back().length;
  ASSERT_EQ(ibv_post_send(qp, &send, nullptr), 0);
  EXPECT_EQ(delivery().byte_len, 1U << 31);
  for (std::size_t i = 0; i < piece_count; ++i) {
    const std::size_t visible = i + 1 < piece_count ? step : piece_size;
    EXPECT_EQ(memcmp(&to[i * step / 8], &from[i], visible), 0) << "piece " << i;
  }
}

}  // namespace
}  // namespace verbline::verbs
