#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC visibility push(default)
namespace verbline::verbs {

class MemoryWatch;

// Lives around a call that may take registered memory away. From its start the device keeps out of
// the range, and a packet that was being copied there has finished. It allocates nothing, leaves
// errno alone, and may be made by any thread at any time.
class MappingChange {
 public:
  enum class Kind : std::uint8_t {
    may_unmap,
    detaches,  // shmdt(), which the kernel does not report
    forbids_access,
    forbids_writing,
  };

  MappingChange(const void* start, std::size_t length, Kind kind = Kind::may_unmap);
  MappingChange(const MappingChange&) = delete;
  MappingChange& operator=(const MappingChange&) = delete;
  ~MappingChange();

  // The call has unmapped or replaced all of the range but its first `kept` bytes.
  void unmapped(std::size_t kept = 0) { kept_ = kept; }

  // Whether the process has ever registered memory. If not, there is no need for one of these.
  static bool matters();
  // The size of the System V segment that is attached there, or zero.
  static std::size_t segment_size(const void* start);

 private:
  friend class MemoryWatch;

  const void* start_;
  std::size_t length_;
  std::size_t kept_;
  Kind kind_;
  // Null if there is nothing to do at the end.
  MemoryWatch* watch_ = nullptr;
  std::uint64_t serial_ = 0;
  MappingChange* next_ = nullptr;
};

}  // namespace verbline::verbs
#pragma GCC visibility pop
