// sandboxed COMMAND...: runs it with raw sockets, netlink and io_uring denied.

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define DENY_IF(value)                              \
  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, 1), \
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM)

int main(int argc, char** argv) {
  struct sock_filter rules[] = {
      LOAD(nr),
      DENY_IF(SYS_io_uring_setup),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 1, 0),
      ALLOW,
      LOAD(args[0]),
      DENY_IF(AF_NETLINK),
      DENY_IF(AF_PACKET),
      LOAD(args[1]),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xf),
      DENY_IF(SOCK_RAW),
      ALLOW,
  };
  const struct sock_fprog program = {sizeof rules / sizeof *rules, rules};
  if (argc > 1 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0 &&
      socket(AF_NETLINK, SOCK_DGRAM, 0) < 0) {
    execvp(argv[1], argv + 1);
  }
  perror("sandboxed");
  return 125;
}
