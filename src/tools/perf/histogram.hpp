#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numeric>

namespace verbline::tools::perf {

// Times in nanoseconds, in fixed memory however long the run. Percentiles are within 0.8%, and
// the least, the most and the mean are exact.
class Histogram {
 public:
  void add(std::uint64_t time) {
    ++buckets_[index_of(time)];
    least_ = count_ == 0 ? time : std::min(least_, time);
    most_ = std::max(most_, time);
    sum_ += time;
    ++count_;
  }

  std::uint64_t count() const { return count_; }
  double least() const { return static_cast<double>(least_); }
  double most() const { return static_cast<double>(most_); }
  double mean() const {
    return count_ == 0 ? 0 : static_cast<double>(sum_) / static_cast<double>(count_);
  }

  // The least time that `percent` of the samples do not exceed.
  double percentile(double percent) const {
    const double rank = std::ceil(percent * static_cast<double>(count_) / 100 - 1e-9);
    double seen = 0;
    for (std::size_t i = 0; i < bucket_count; ++i) {
      seen += static_cast<double>(buckets_[i]);
      if (seen < rank) continue;
      const double middle = static_cast<double>(start_of(i) + start_of(i + 1) - 1) / 2;
      return std::max(least(), std::min(middle, most()));
    }
    return most();
  }

  // Calls visit(from, below, count) for at most `most_bands` bands that widen with time. The
  // slowest hundredth may share the last one, so that an outlier does not blur the rest.
  template <typename Visitor>
  void for_each_band(std::size_t most_bands, Visitor&& visit) const {
    if (count_ == 0) return;
    const std::size_t first = index_of(least_);
    const std::size_t usual = index_of(static_cast<std::uint64_t>(percentile(99)));
    const std::size_t end = index_of(most_) + 1;
    std::size_t width = 1;
    while (usual / width - first / width + 1 >= most_bands) width *= 2;
    for (std::size_t from = first / width * width, to = 0; from < end; from = to) {
      to = from > usual ? end : std::min(from + width, end);
      visit(static_cast<double>(start_of(from)), static_cast<double>(start_of(to)),
            std::accumulate(buckets_.begin() + from, buckets_.begin() + to, std::uint64_t{0}));
    }
  }

 private:
  // Each power of two has this many buckets, up to about two minutes.
  static constexpr std::size_t steps = 64;
  static constexpr std::size_t bucket_count = 32 * steps;

  static std::size_t index_of(std::uint64_t time) {
    const std::size_t shift = std::bit_width(time / (2 * steps));
    return std::min(shift * steps + (time >> shift), bucket_count - 1);
  }

  static std::uint64_t start_of(std::size_t index) {
    return index < steps ? index : (steps + index % steps) << (index / steps - 1);
  }

  std::array<std::uint64_t, bucket_count> buckets_{};
  std::uint64_t count_ = 0;
  std::uint64_t sum_ = 0;
  std::uint64_t least_ = 0;
  std::uint64_t most_ = 0;
};

}  // namespace verbline::tools::perf
