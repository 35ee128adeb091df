// Descriptors are closed by a bare system call, which ThreadSanitizer does not see. It would take
// each reuse of a number for a race, so its builds link with --wrap=syscall.
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names.
extern "C" [[gnu::weak]] long __real_syscall(long number, ...);

extern "C" long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
  return number == SYS_close ? close(static_cast<int>(a))
                             : __real_syscall(number, a, b, c, d, e, f);
}
// NOLINTEND(bugprone-reserved-identifier)
