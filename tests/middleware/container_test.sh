#!/usr/bin/env bash
# Programs that are confined as in a container, with no container engine.
# shellcheck source=tests/middleware/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/rdmacm/pair.sh
source "$tests_dir/rdmacm/pair.sh"
need ibv_rc_pingpong rping setpriv prlimit
network pair

# Each is process 1 of its own, with a read-only root, no /dev/shm, no capabilities and a small
# memlock limit. The mounts are private to it.
# shellcheck disable=SC2016
contained=(unshare --pid --mount --ipc --uts --fork --kill-child --mount-proc --propagation private
  sh -c 'mount -o remount,bind,ro / && mount -t tmpfs -o ro none /dev/shm && exec "$@"' -
  prlimit --memlock=65536 "${unprivileged[@]}" --no-new-privs --bounding-set=-all)
server_prefix=("${contained[@]}" "${preloaded[@]}")
client_prefix=("${server_prefix[@]}")

both_programs() {
  check "ibv_rc_pingpong, $1" carries $((2 * 20 * 100000)) \
    server_and_client ibv_rc_pingpong -g 0 -c -n 20 -s 100000
  check "rping, $1" carries $((2 * 10 * 5000)) \
    meet rping -s -a "$address_a" -V -C 10 -S 5000 -- rping -c -a "$address_a" -V -C 10 -S 5000
}

both_programs "each with its own network"
client_host=a
both_programs "sharing a network and an address"
finish
