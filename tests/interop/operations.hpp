// The steps of verbs_check. Both ends run the same code: the client asks and the server answers.
#pragma once

#include <endian.h>
#include <unistd.h>

#include <functional>

#include "end.hpp"

namespace interop {

inline constexpr std::uint32_t large_size = 1024 * 1024 + 7;
inline constexpr std::size_t buffer_size = (1024 + 192) * 1024;

class Operations {
 public:
  Operations(End& end, bool is_client) : end_(end), is_client_(is_client) {}

  void check_reliable() {
    const std::uint32_t mtu = end_.mtu_bytes();
    // Sequence numbers wrap inside the first large message.
    end_.connect(IBV_QPT_RC, is_client_ ? 0xffff80 : 7);
    lay_out({0, 1, 61, mtu - 1, mtu, mtu + 1, 2 * mtu, 3 * mtu + 5, 65539, large_size, 2});
    send_and_write("RC");
    step("RC READ", [&] { transfer(IBV_WR_RDMA_READ); });
    step("RC fetch-and-add", [&] { atomics(IBV_WR_ATOMIC_FETCH_AND_ADD); });
    step("RC compare-and-swap", [&] { atomics(IBV_WR_ATOMIC_CMP_AND_SWP); });
    lay_out({61, 3 * mtu + 5});
    step("RC SEND before its receive", [&] { transfer(IBV_WR_SEND, true); });
    step("RC SEND with invalidate", [&] { invalidate(); });
  }

  // A NAK that ends a connection is sent once, so this too needs a path with no loss.
  void check_refusal() {
    end_.connect(IBV_QPT_RC, 1);
    step("RC WRITE past the region", [&] {
      if (!is_client_) return;
      end_.post(request_for(0, IBV_WR_RDMA_WRITE, buffer_size - 8), end_.segment(0, 9));
      end_.expect(0, IBV_WC_RDMA_WRITE, IBV_WC_REM_ACCESS_ERR);
    });
  }

  void check_unreliable() {
    const std::uint32_t mtu = end_.mtu_bytes();
    end_.connect(IBV_QPT_UC, 0xfffff8);
    lay_out({0, 1, 61, mtu, mtu + 1, 3 * mtu + 5, 65539});
    send_and_write("UC");
    end_.connect(IBV_QPT_UD, 0);
    lay_out({0, 1, 61, mtu});
    step("UD SEND", [&] { transfer(IBV_WR_SEND); });
    step("UD SEND with immediate", [&] { transfer(IBV_WR_SEND_WITH_IMM); });
  }

 private:
  struct Message {
    std::size_t offset;
    std::uint32_t size;
  };

  // Messages lie at the same odd offsets on both ends, with untouched bytes between them.
  void lay_out(std::initializer_list<std::uint32_t> sizes) {
    messages_.clear();
    for (std::size_t offset = 3; const std::uint32_t size : sizes) {
      messages_.push_back({offset, size});
      offset += size + 13;
    }
  }

  static void fill(std::span<std::uint8_t> bytes, std::uint64_t state) {
    for (std::size_t i = 0; i + sizeof state <= bytes.size(); i += sizeof state) {
      state = state * 6364136223846793005 + 1442695040888963407;
      const std::uint64_t word = state ^ state >> 32;
      std::memcpy(&bytes[i], &word, sizeof word);
    }
  }

  // Gives each end's buffer new contents. `action` says in `expected_` what it should change, and
  // afterwards every byte of the buffer must agree.
  void step(const std::string& name, const std::function<void()>& action) {
    ++step_count_;
    fill(expected_, 2 * step_count_ + (is_client_ ? 1 : 0));
    fill(peer_bytes_, 2 * step_count_ + (is_client_ ? 0 : 1));
    std::ranges::copy(expected_, end_.buffer().begin());
    std::printf("%s: ", name.c_str());
    end_.meet();
    action();
    end_.meet();
    if (!std::ranges::equal(expected_, end_.buffer())) {
      const auto wrong = std::ranges::mismatch(expected_, end_.buffer()).in1 - expected_.begin();
      require(false, "byte " + std::to_string(wrong) + " is wrong");
    }
    std::puts("ok");
  }

  void send_and_write(const std::string& service) {
    step(service + " SEND", [&] { transfer(IBV_WR_SEND); });
    step(service + " SEND with immediate", [&] { transfer(IBV_WR_SEND_WITH_IMM); });
    step(service + " WRITE", [&] {
      transfer(IBV_WR_RDMA_WRITE);
      // On UC only a later message tells the server that the writes have come.
      if (!is_client_) end_.post_receive(0, {});
      end_.meet();
      if (is_client_) end_.post({.opcode = IBV_WR_SEND});
      end_.expect(0, is_client_ ? IBV_WC_SEND : IBV_WC_RECV);
    });
    step(service + " WRITE with immediate", [&] { transfer(IBV_WR_RDMA_WRITE_WITH_IMM); });
  }

  static std::uint32_t immediate_for(std::size_t id) {
    return htobe32(0xa1b2c300 + static_cast<std::uint32_t>(id));
  }

  ibv_send_wr request_for(std::size_t id, ibv_wr_opcode opcode, std::size_t offset) const {
    ibv_send_wr request{.wr_id = id, .opcode = opcode};
    request.imm_data = immediate_for(id);
    request.wr.rdma = {end_.peer().address + offset, end_.peer().key};
    return request;
  }

  static bool is_send(ibv_wr_opcode opcode) {
    return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  }
  bool is_datagram() const { return end_.queue_pair()->qp_type == IBV_QPT_UD; }

  void expect_peer_bytes(const Message& message) {
    std::memcpy(&expected_[message.offset], &peer_bytes_[message.offset], message.size);
  }

  // All the messages are in flight together.
  void transfer(ibv_wr_opcode opcode, bool receives_are_late = false) {
    if (is_client_ == (opcode == IBV_WR_RDMA_READ)) {
      for (const Message& message : messages_) expect_peer_bytes(message);
    }
    const bool receives = !is_client_ && (is_send(opcode) || opcode == IBV_WR_RDMA_WRITE_WITH_IMM);
    if (receives && !receives_are_late) post_receives(opcode);
    end_.meet();
    if (receives && receives_are_late) {
      usleep(200'000);
      post_receives(opcode);
    }
    if (is_client_) request_all(opcode);
    for (std::size_t id = 0; receives && id < messages_.size(); ++id) check_receive(id, opcode);
  }

  void request_all(ibv_wr_opcode opcode) {
    for (std::size_t id = 0; const auto [offset, size] : messages_) {
      end_.post(request_for(id++, opcode, offset), end_.segment(offset, size));
    }
    const ibv_wc_opcode one_sided =
        opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
    for (std::size_t id = 0; id < messages_.size(); ++id) {
      end_.expect(id, is_send(opcode) ? IBV_WC_SEND : one_sided);
    }
  }

  static std::size_t header_offset(std::size_t id) {
    return (buffer_size / sizeof(ibv_grh) - 1 - id) * sizeof(ibv_grh);
  }

  void post_receives(ibv_wr_opcode opcode) {
    for (std::size_t id = 0; const auto [offset, size] : messages_) {
      std::vector<ibv_sge> segments;
      if (is_datagram()) segments.push_back(end_.segment(header_offset(id), sizeof(ibv_grh)));
      // Longer than the message, so that padding would show.
      if (is_send(opcode)) segments.push_back(end_.segment(offset, size + 4));
      end_.post_receive(id++, segments);
    }
  }

  void check_receive(std::size_t id, ibv_wr_opcode opcode) {
    ibv_wc entry = end_.expect(id, is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    const bool has_immediate = (entry.wc_flags & IBV_WC_WITH_IMM) != 0;
    require(has_immediate == (opcode != IBV_WR_SEND), "the immediate flag is wrong");
    require(!has_immediate || entry.imm_data == immediate_for(id), "the immediate is wrong");
    require(entry.byte_len == messages_[id].size + (is_datagram() ? sizeof(ibv_grh) : 0),
            "message " + std::to_string(id) + " has " + std::to_string(entry.byte_len) + " bytes");
    if (!is_datagram()) return;

    auto* header = reinterpret_cast<ibv_grh*>(&end_.buffer()[header_offset(id)]);
    ibv_ah_attr back;
    call(ibv_init_ah_from_wc(end_.queue_pair()->context, 1, &entry, header, &back),
         "ibv_init_ah_from_wc");
    require(same(back.grh.dgid, end_.peer().gid) && entry.src_qp == end_.peer().qpn,
            "a datagram names the wrong sender");
    std::memcpy(&expected_[header_offset(id)], header, sizeof *header);
  }

  // A chain on the server's first word, in which each result depends on all before it. So one
  // that runs twice after a loss shows. Every third comparison fails.
  void atomics(ibv_wr_opcode opcode) {
    const bool adds = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    std::uint64_t word = 0;
    std::memcpy(&word, (is_client_ ? peer_bytes_ : expected_).data(), sizeof word);
    constexpr std::size_t count = 300;
    for (std::size_t id = 0; id < count; ++id) {
      const std::uint64_t operand = 0x0123456789abcdef * (id + 1);
      const std::uint64_t compare = id % 3 == 2 ? ~word : word;
      if (is_client_) {
        ibv_send_wr request{.wr_id = id, .opcode = opcode};
        request.wr.atomic = {end_.peer().address, adds ? operand : compare, operand,
                             end_.peer().key};
        end_.post(request, end_.segment(id * sizeof word, sizeof word));
        std::memcpy(&expected_[id * sizeof word], &word, sizeof word);
      }
      if (adds || compare == word) word = adds ? word + operand : operand;
    }
    if (!is_client_) std::memcpy(expected_.data(), &word, sizeof word);
    for (std::size_t id = 0; is_client_ && id < count; ++id) {
      end_.expect(id, adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
    }
  }

  // The client writes through a window of the server's, and then closes it.
  void invalidate() {
    const Message written = messages_[1];
    if (is_client_) {
      ibv_send_wr write = request_for(0, IBV_WR_RDMA_WRITE, written.offset);
      ibv_send_wr close{.wr_id = 1, .opcode = IBV_WR_SEND_WITH_INV};
      close.invalidate_rkey = write.wr.rdma.rkey = end_.trade(std::uint32_t{});
      end_.post(write, end_.segment(written.offset, written.size));
      end_.post(close);
      end_.expect(0, IBV_WC_RDMA_WRITE);
      end_.expect(1, IBV_WC_SEND);
      return;
    }
    const auto window =
        own(ibv_alloc_mw(end_.region()->pd, IBV_MW_TYPE_2), ibv_dealloc_mw, "ibv_alloc_mw");
    const std::uint32_t key = ibv_inc_rkey(window->rkey);
    ibv_send_wr bind{.opcode = IBV_WR_BIND_MW};
    bind.bind_mw = {window.get(),
                    key,
                    {end_.region(), end_.segment(written.offset, 0).addr, written.size,
                     IBV_ACCESS_REMOTE_WRITE}};
    end_.post(bind);
    end_.expect(0, IBV_WC_BIND_MW);
    end_.post_receive(1, {});
    end_.trade(key);
    // Not the flag: Soft-RoCE reports the kernel's bit for it, which is not IBV_WC_WITH_INV.
    require(end_.expect(1, IBV_WC_RECV).invalidated_rkey == key, "the window was not invalidated");
    expect_peer_bytes(written);
  }

  End& end_;
  bool is_client_;
  std::uint64_t step_count_ = 0;
  std::vector<Message> messages_;
  std::vector<std::uint8_t> expected_ = std::vector<std::uint8_t>(buffer_size);
  std::vector<std::uint8_t> peer_bytes_ = std::vector<std::uint8_t>(buffer_size);
};

}  // namespace interop
