#include "verbs/mappings.hpp"

#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <cinttypes>

namespace verbline::verbs {
namespace {

// The layout of procmap_query, which older headers lack.
struct Query {
  static constexpr std::uint64_t readable = 1;
  static constexpr std::uint64_t writable = 2;
  static constexpr std::uint64_t shared = 8;

  std::uint64_t size = sizeof(Query);
  std::uint64_t conditions = 0;
  std::uint64_t address = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  std::uint64_t rights = 0;
  std::uint64_t page_size = 0;
  std::uint64_t offset = 0;
  std::uint64_t inode = 0;
  std::array<std::uint64_t, 4> unused{};
};

constexpr unsigned long query_request = _IOWR('f', 17, Query);

}  // namespace

// "c": reading is no cancellation point. The process's own list is empty once its first thread
// ends.
Mappings::Mappings() : file_(std::fopen("/proc/thread-self/maps", "rec"), std::fclose) {}

std::optional<Mapping> Mappings::next() {
  Mapping found;
  std::array<char, 5> rights{};
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote the numbers.
  if (!file_ || std::fscanf(file_.get(), "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %" SCNu64 "%*[^\n]",
                            &found.begin, &found.end, rights.data(), &found.inode) != 4) {
    return std::nullopt;
  }
  found.readable = rights[0] == 'r';
  found.writable = rights[1] == 'w';
  found.shared = rights[3] == 's';
  return found;
}

std::optional<Mapping> Mappings::skip_to(std::uintptr_t address) {
  if (!file_) return std::nullopt;
  Query query{.address = address};
  if (ioctl(fileno(file_.get()), query_request, &query) == 0) {
    return Mapping{{query.begin, query.end},
                   (query.rights & Query::readable) != 0,
                   (query.rights & Query::writable) != 0,
                   (query.rights & Query::shared) != 0,
                   query.inode};
  }
  if (errno == ENOENT) return std::nullopt;
  std::optional<Mapping> found = next();
  while (found && found->end <= address) found = next();
  return found && found->begin <= address ? found : std::nullopt;
}

bool Mappings::permit(AddressRange range, bool writable) {
  while (!range.empty()) {
    const std::optional<Mapping> mapping = skip_to(range.begin);
    if (!mapping || !mapping->readable || (writable && !mapping->writable)) return false;
    range.begin = mapping->end;
  }
  return true;
}

}  // namespace verbline::verbs
