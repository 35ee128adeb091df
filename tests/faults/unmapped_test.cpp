// Memory that the program takes away while it is still registered. `Unmapped` holds with either the
// kernel's reports or the preload's hooks, `Reported` needs the reports and `Hooked` the hooks.
#include <malloc.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "verbs/fixture.hpp"

namespace verbline::verbs {
namespace {

const std::size_t page = getpagesize();
constexpr std::size_t large = 1 << 20;
constexpr int read_write = PROT_READ | PROT_WRITE;

char* map(std::size_t size, void* place = nullptr) {
  void* const start =
      mmap(place, size, read_write, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0), -1, 0);
  EXPECT_NE(start, MAP_FAILED);
  return static_cast<char*>(start);
}

std::uint64_t number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

class Unmapped : public Verbs {
 protected:
  void SetUp() override {
    mallopt(M_MMAP_THRESHOLD, large / 2);
    Verbs::SetUp();
    std::ranges::fill(memory, 'x');
  }

  ibv_mr* expose(void* start, std::size_t size, int access = full_access) {
    return own(reg_mr(pd, start, size, access), dereg_mr);
  }

  // Each on a connection of its own, since a refusal ends it.
  ibv_wc_status outcome(const ibv_send_wr& request, ibv_sge data) {
    ibv_qp* const qp = make_qp(qp_init());
    connect(qp, make_qp(qp_init()));
    EXPECT_EQ(post(qp, request, data), 0);
    return next_completion(cq).status;
  }
  ibv_wc_status write_to(std::uint64_t address, std::uint32_t key) {
    return outcome({.opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {address, key}}}, segment(0, 8));
  }
  ibv_wc_status write_to(const ibv_mr* region, std::size_t offset = 0) {
    return write_to(number_of(region->addr) + offset, region->rkey);
  }
  ibv_wc_status read_from(const ibv_mr* region) {
    return outcome(
        {.opcode = IBV_WR_RDMA_READ, .wr = {.rdma = {number_of(region->addr), region->rkey}}},
        segment(8, 8));
  }
};

using Reported = Unmapped;
using Hooked = Unmapped;

TEST_F(Unmapped, EveryKindOfAccessIsRefusedAndTheProgramIsTold) {
  char* const start = map(page);
  const ibv_mr* region = expose(start, page);
  ASSERT_EQ(write_to(region), IBV_WC_SUCCESS);
  munmap(start, page);

  testing::internal::CaptureStderr();
  EXPECT_EQ(write_to(region), IBV_WC_REM_ACCESS_ERR);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("unmapped"), std::string::npos);
  ibv_async_event event{};
  ASSERT_EQ(get_async_event(context, &event), 0);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  ack_async_event(&event);

  EXPECT_EQ(read_from(region), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(outcome({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                     .wr = {.atomic = {.remote_addr = number_of(start), .rkey = region->rkey}}},
                    segment(8, 8)),
            IBV_WC_REM_ACCESS_ERR);
  const ibv_sge gone{number_of(start), 8, region->lkey};
  EXPECT_EQ(outcome({.opcode = IBV_WR_SEND}, gone), IBV_WC_LOC_PROT_ERR);
  ibv_qp* const qp = looped_qp(qp_init());
  ASSERT_EQ(receive(qp, gone), 0);
  ASSERT_EQ(post(qp, {.opcode = IBV_WR_SEND}, segment(0, 8)), 0);
  EXPECT_EQ(next_completion(cq).status, IBV_WC_LOC_PROT_ERR);
}

TEST_F(Unmapped, NewMemoryAtTheAddressNeedsANewKey) {
  char* const start = map(page);
  const ibv_mr* stale = expose(start, page, full_access | IBV_ACCESS_MW_BIND);
  ibv_mw* const window = own(ibv_alloc_mw(pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
  ibv_mw_bind bind{
      .bind_info = {const_cast<ibv_mr*>(stale), number_of(start), page, IBV_ACCESS_REMOTE_WRITE}};
  ASSERT_EQ(ibv_bind_mw(looped_qp(qp_init()), window, &bind), 0);
  ASSERT_EQ(next_completion(cq).status, IBV_WC_SUCCESS);

  for (int generation = 0; generation < 2; ++generation) {
    map(page, start);
    const ibv_mr* fresh = expose(start, page);
    EXPECT_EQ(write_to(stale), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(write_to(number_of(start), window->rkey), IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(start[0], 0);
    EXPECT_EQ(write_to(stale = fresh), IBV_WC_SUCCESS);
    EXPECT_EQ(start[0], 'x');
  }
}

TEST_F(Unmapped, WhatIsLeftOfARegionStillWorks) {
  char* const start = map(32 * page);
  const ibv_mr* region = expose(start, 32 * page);
  const std::array gone{2, 3, 10, 20, 30, 12};
  for (const int index : gone) munmap(start + index * page, page);
  for (const int index : gone) EXPECT_EQ(write_to(region, index * page), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(write_to(region, 2 * page - 4), IBV_WC_REM_ACCESS_ERR);
  for (const int index : {0, 1, 4, 9, 13, 19, 21, 31}) {
    EXPECT_EQ(write_to(region, index * page), IBV_WC_SUCCESS) << index;
  }
}

TEST_F(Unmapped, FreeAndReallocCount) {
  void* block = std::malloc(large);
  const ibv_mr* freed = expose(block, large);
  std::free(block);
  EXPECT_EQ(write_to(freed), IBV_WC_REM_ACCESS_ERR);

  block = std::malloc(2 * large);
  const ibv_mr* shrunk = expose(block, 2 * large);
  void* const smaller = std::realloc(block, large);
  EXPECT_EQ(write_to(shrunk, large - 8), IBV_WC_SUCCESS);
  EXPECT_EQ(write_to(shrunk, large + 2 * page), IBV_WC_REM_ACCESS_ERR);
  std::free(smaller);
}

TEST_F(Unmapped, ABlockThatTheAllocatorKeepsStaysRegistered) {
  void* const block = std::malloc(large / 4);
  void* const above = std::malloc(large / 4);
  const auto [lower, upper] = std::minmax(block, above);
  const ibv_mr* region = expose(lower, large / 4);
  std::free(lower);
  EXPECT_EQ(read_from(region), IBV_WC_SUCCESS);
  std::free(upper);
}

TEST_F(Unmapped, AMappingCanStillBeMovedWhole) {
  char* const start = map(4 * page);
  const ibv_mr* region = expose(start + page, page);
  ASSERT_EQ(mremap(start, 4 * page, 3 * page, 0), start);
  EXPECT_EQ(write_to(region), IBV_WC_SUCCESS);
  char* const target = map(8 * page);
  ASSERT_EQ(mremap(start, 3 * page, 8 * page, MREMAP_MAYMOVE | MREMAP_FIXED, target), target);
  EXPECT_EQ(write_to(region), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Unmapped, AFailedCallChangesNothing) {
  char* const start = map(2 * page);
  const ibv_mr* region = expose(start, 2 * page);
  EXPECT_EQ(munmap(start + 1, page), -1);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(write_to(region, page / 2), IBV_WC_SUCCESS);
}

TEST_F(Unmapped, AnOnDemandRegionFollowsTheAddressSpace) {
  char* const start = map(3 * page) + page;
  const ibv_mr* region = expose(start, page, full_access | IBV_ACCESS_ON_DEMAND);
  for (int generation = 0; generation < 2; ++generation) {
    // Not munmap(): another thread's memory might land in the hole.
    ASSERT_EQ(mmap(start, page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0), start);
    EXPECT_EQ(write_to(region), IBV_WC_REM_ACCESS_ERR);
    map(page, start);
    EXPECT_EQ(write_to(region), IBV_WC_SUCCESS);
  }
}

TEST_F(Unmapped, RegisteringAgainMendsARegion) {
  char* const start = map(page);
  ibv_mr* const region = expose(start, page);
  map(page, start);
  ASSERT_EQ(rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, full_access), 0);
  EXPECT_EQ(write_to(region), IBV_WC_SUCCESS);
}

TEST_F(Unmapped, AddressesThatThreadsPassRoundAreNotMistakenForEachOther) {
  const auto churn = [this] {
    for (int i = 0; i < 500; ++i) {
      char* const start = map(page);
      ibv_mr* const region = reg_mr(pd, start, page, full_access);
      ibv_qp_init_attr_ex init = qp_init();
      init.send_cq = init.recv_cq = create_cq(context, 1, nullptr, nullptr, 0);
      ibv_qp* const qp = create_qp_ex(context, &init);
      connect(qp, qp->qp_num, path_to_self());
      EXPECT_EQ(write(qp, segment(0, 8), number_of(start), region->rkey), 0);
      EXPECT_EQ(next_completion(init.send_cq).status, IBV_WC_SUCCESS);
      munmap(start, page);
      EXPECT_EQ(destroy_qp(qp) | destroy_cq(init.send_cq) | dereg_mr(region), 0);
    }
  };
  const std::array<std::jthread, 3> threads{std::jthread(churn), std::jthread(churn),
                                            std::jthread(churn)};
}

TEST_F(Reported, ASystemCallCounts) {
  char* const start = map(page);
  const ibv_mr* region = expose(start, page);
  syscall(SYS_munmap, start, page);
  EXPECT_EQ(write_to(region), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Reported, SoDoesAShrinkingHeap) {
  // Leaves the allocator room, so that it does not move the heap's end meanwhile.
  std::free(std::malloc(large / 16));
  char* const end = static_cast<char*>(sbrk(4 * static_cast<std::intptr_t>(page))) + 4 * page;
  const ibv_mr* region = expose(end - page, page);
  ASSERT_EQ(sbrk(-4 * static_cast<std::intptr_t>(page)), end);
  EXPECT_EQ(write_to(region), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(Hooked, ProtectionHoldsUntilItIsLifted) {
  char* const start = map(2 * page);
  const ibv_mr* region = expose(start, 2 * page);
  mprotect(start, page, PROT_READ);
  EXPECT_EQ(write_to(region), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(read_from(region), IBV_WC_SUCCESS);
  mprotect(start, page, PROT_NONE);
  EXPECT_EQ(read_from(region), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(write_to(region, page), IBV_WC_SUCCESS);
  mprotect(start, page, read_write);
  EXPECT_EQ(write_to(region), IBV_WC_SUCCESS);
}

TEST_F(Hooked, DetachingASegmentCounts) {
  const int segment = shmget(IPC_PRIVATE, 2 * page, 0600);
  auto* const start = static_cast<char*>(shmat(segment, nullptr, 0));
  shmctl(segment, IPC_RMID, nullptr);
  const ibv_mr* region = expose(start + page, page);
  mprotect(start, page, PROT_READ);
  ASSERT_EQ(shmdt(start), 0);
  EXPECT_EQ(write_to(region), IBV_WC_REM_ACCESS_ERR);
}

// The progress thread is copying into the memory, or out of it, as it goes.
TEST_F(Hooked, MemoryCanGoInTheMiddleOfATransfer) {
  char* const other = map(large);
  const ibv_sge whole{number_of(other), large, expose(other, large)->lkey};
  for (int i = 0; i < 90; ++i) {
    void* const start = i % 3 == 0 ? std::malloc(large) : map(large);
    const ibv_mr* region = expose(start, large);
    ibv_qp* const qp = looped_qp(qp_init());
    const ibv_send_wr request{.opcode = i % 2 == 0 ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                              .wr = {.rdma = {number_of(start), region->rkey}}};
    for (int posted = 0; posted < 15; ++posted) ASSERT_EQ(post(qp, request, whole), 0);
    usleep(500 + 10 * i);
    if (i % 3 == 0) std::free(start);
    if (i % 3 == 1) munmap(start, large);
    if (i % 3 == 2) mprotect(start, large, PROT_NONE);
    ASSERT_EQ(post(qp, request, whole), 0);
    ibv_wc_status last = IBV_WC_SUCCESS;
    for (int done = 0; done < 16; ++done) last = next_completion(cq).status;
    ASSERT_TRUE(last == IBV_WC_WR_FLUSH_ERR || last == IBV_WC_REM_ACCESS_ERR) << last;
  }
}

}  // namespace
}  // namespace verbline::verbs
