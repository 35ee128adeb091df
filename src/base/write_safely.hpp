#pragma once

#include <pthread.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <span>

namespace verbline {

// As writev(), but no cancellation point, and a closed pipe or the limit on file size is only an
// error. The signals that come with those would end the program.
inline long write_safely(int fd, std::span<const iovec> pieces) {
  sigset_t signals;
  sigset_t previous;
  sigset_t pending;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &signals, &previous);
  sigpending(&pending);
  const long written = syscall(SYS_writev, fd, pieces.data(), pieces.size());
  const int error = errno;
  const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
  if (written < 0 && (error == EPIPE || error == EFBIG) && sigismember(&pending, raised) == 0) {
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    const timespec at_once{};
    syscall(SYS_rt_sigtimedwait, &signals, nullptr, &at_once, long{_NSIG / 8});
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  errno = error;
  return written;
}

}  // namespace verbline
