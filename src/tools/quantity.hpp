#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/time.hpp"

// Numbers as people type and read them. The parsers throw Failure.
namespace verbline::tools {

// 65536, 64K, 64KiB, "1.5 MB", 0x1000. As in perftest, K, M and G are powers of 1024 either way.
std::uint64_t parse_size(std::string_view text, std::uint64_t low, std::uint64_t high);
// 5000, 5,000, 5k, 1e6. Here k, M and G are powers of 1000.
std::uint64_t parse_count(std::string_view text, std::uint64_t low, std::uint64_t high);
// 10, 0.5s, 200ms, 5us, 2m, 1h.
Duration parse_seconds(std::string_view text, Duration low, Duration high);
// Bits a second: 100G, 100Gb/s, "250 mbit", 1e9.
double parse_bit_rate(std::string_view text, double low, double high);
// 1% or 0.01. The result and `high` are fractions.
double parse_percent(std::string_view text, double high);

// Without surrounding blanks, and in lower case.
std::string normalized(std::string_view text);

// "64 KiB" if that is exact, else "65537 B".
std::string exact_size(std::uint64_t bytes);
// These round to three digits: "1.50 MiB", "12.3 M", "9.41 Gb/s", "18.2 us".
std::string rounded_size(double bytes);
std::string rounded_count(double count);
std::string rounded_bit_rate(double bytes_per_second);
std::string rounded_time(double nanoseconds);

}  // namespace verbline::tools
