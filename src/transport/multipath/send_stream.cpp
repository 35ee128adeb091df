#include "transport/multipath/send_stream.hpp"

#include <algorithm>
#include <cassert>
#include <cstring>
#include <new>

namespace verbline::multipath {

std::uint8_t* SendStream::allocate(std::size_t size) {
  if (blocks_.empty() || used_ + size > BlockPool::buffer_size) {
    BlockPool::Buffer buffer = pool_.take();
    if (!buffer) throw std::bad_alloc();
    blocks_.push_back({std::move(buffer)});
    used_ = 0;
  }
  return &blocks_.back().buffer->bytes[std::exchange(used_, used_ + size)];
}

void SendStream::add_copy(const std::uint8_t* bytes, std::size_t size) {
  Extent* const last = extents_.empty() ? nullptr : &extents_.back();
  if (last != nullptr && last->bytes != nullptr && last->bytes + last->range.size == bytes) {
    last->range.size += size;
  } else if (size > 0) {
    extents_.push_back({{end_, size}, bytes});
  }
  end_ += size;
}

std::uint8_t* SendStream::append(const wire::Record& record, Author* author, const Loan& loan) {
  assert(loan.size % wire::stream_unit == 0 && loan.size <= record.size);
  const std::uint64_t start = end_;
  const std::size_t header_size =
      wire::record_prefix_size + wire::padded(record.headers.info().extension_size);
  const std::size_t copied = wire::padded(record.size - loan.size);
  std::uint8_t* const header = allocate(header_size + copied);
  // The padding must not show what the block held before.
  std::memset(header + header_size + copied - wire::stream_unit, 0, wire::stream_unit);
  record.write_header(header);
  if (loan.size == 0) {
    add_copy(header, header_size + copied);
  } else {
    add_copy(header, header_size);
    extents_.push_back({{end_, loan.size}, nullptr, author, loan.index, loan.offset});
    end_ += loan.size;
    add_copy(header + header_size, copied);
  }
  blocks_.back().end = end_;
  if (author != nullptr) records_.push_back({{start, end_ - start}, header, author});
  return header + header_size;
}

void SendStream::disown(const Author& author) {
  for (std::size_t i = 0; i < extents_.size(); ++i) {
    if (extents_[i].author == &author) extents_[i].author = nullptr;
  }
  for (std::size_t i = 0; i < records_.size(); ++i) {
    Authored& record = records_[i];
    if (record.author != &author) continue;
    record.author = nullptr;
    if (wire::info_of(*record.header).is_request()) wire::cancel_record(record.header);
  }
}

Range SendStream::take_unsent(std::size_t most) {
  const Range range{sent_, std::min(most, unsent())};
  sent_ = range.end();
  return range;
}

bool SendStream::has_lost() {
  while (!lost_.empty() && lost_.front().end() <= delivered_) lost_.skip_front();
  return !lost_.empty();
}

Range SendStream::take_lost(std::size_t most) {
  Range& first = lost_.front();
  const std::uint64_t start = std::max(first.offset, delivered_);
  const Range taken{start, std::min<std::size_t>(most, first.end() - start)};
  first = {taken.end(), first.end() - taken.end()};
  if (first.size == 0) lost_.skip_front();
  return taken;
}

void SendStream::put_back(Range range, bool was_lost) {
  if (was_lost) return on_lost(range);
  sent_ = range.offset;
}

// In the stream's order, since the receiver can deliver nothing before the earliest.
void SendStream::on_lost(Range range) {
  const std::size_t place =
      lost_.partition_point([&](const Range& each) { return each.offset < range.offset; });
  if (place > 0 && lost_[place - 1].end() == range.offset) {
    lost_[place - 1].size += range.size;
    return;
  }
  lost_.push_back(range);
  for (std::size_t i = lost_.size() - 1; i > place; --i) std::swap(lost_[i], lost_[i - 1]);
}

void SendStream::on_delivered(std::uint64_t offset) {
  assert(offset >= delivered_ && offset <= sent_);
  delivered_ = offset;
  while (!extents_.empty() && extents_.front().range.end() <= offset) extents_.skip_front();
  while (!records_.empty() && records_.front().range.end() <= offset) records_.skip_front();
  while (!blocks_.empty() && blocks_.front().end <= offset) blocks_.pop_front();
}

std::size_t SendStream::gather(Range range, std::vector<Bytes>& pieces) {
  pieces.clear();
  std::size_t index = extents_.partition_point(
      [&](const Extent& each) { return each.range.end() <= range.offset; });
  std::size_t done = 0;
  while (done < range.size) {
    const Extent& extent = extents_[index++];
    const std::size_t skipped = range.offset + done - extent.range.offset;
    const std::size_t size = std::min(range.size - done, extent.range.size - skipped);
    const std::uint8_t* bytes = extent.bytes != nullptr ? extent.bytes + skipped : nullptr;
    if (extent.author != nullptr) {
      bytes = extent.author->lend(extent.index, extent.offset + static_cast<std::uint32_t>(skipped),
                                  size);
    }
    if (bytes == nullptr) return done > 0 ? done : size;
    pieces.emplace_back(bytes, size);
    done += size;
  }
  return done;
}

bool SendStream::count_resend(Range range, std::size_t frames) {
  const std::size_t index = records_.partition_point(
      [&](const Authored& each) { return each.range.end() <= range.offset; });
  if (index == records_.size() || records_[index].range.offset >= range.end()) return false;
  if (Author* const author = records_[index].author) author->on_resend(frames);
  return true;
}

}  // namespace verbline::multipath
