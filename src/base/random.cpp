#include "base/random.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/failure.hpp"

namespace verbline {

std::uint64_t SystemEntropy::next() {
  while (left_ == 0) {
    // Requests of up to 256 bytes are never cut short.
    if (syscall(SYS_getrandom, pool_.data(), sizeof pool_, 0) >= 0) {
      left_ = pool_.size();
    } else if (errno != EINTR) {
      throw Failure(errno, "getrandom failed: {}; allow it in the sandbox, since keys need it",
                    std::strerror(errno));
    }
  }
  return pool_[--left_];
}

}  // namespace verbline
