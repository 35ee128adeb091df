#!/usr/bin/env bash
# fio's rdma engine. Its buffers are mapped files here, so that what arrived can be compared.
# shellcheck source=tests/middleware/lib.sh
source "$(dirname "$0")/lib.sh"
need fio stdbuf
network pair

block=$((256 << 10))
size=$((16 * block))

has_spoken() { grep -q 'waiting for connection' "$work/server.log" || ! kill -0 "$1" 2>/dev/null; }

# fio_pair 'SERVER OPTIONS' 'CLIENT OPTIONS'
fio_pair() {
  local server status=0
  local job=(fio --name=job --ioengine=rdma "--port=$((next_port++))" "--bs=$block" "--size=$size")
  : >"$work/server.log"
  # shellcheck disable=SC2086
  on a "${preloaded[@]}" stdbuf -oL "${job[@]}" --rw=read $1 >"$work/server.log" 2>&1 &
  server=$!
  wait_until has_spoken "$server"
  # shellcheck disable=SC2086
  on b "${preloaded[@]}" "${job[@]}" --rw=write --hostname="$address_a" $2 &
  all_succeed $! "$server" || status=$?
  cat "$work/server.log"
  return "$status"
}

# one_sided VERB SOURCE TARGET OPTION...: the target's buffer ends up as the source's.
one_sided() {
  head -c $((2 * block)) /dev/urandom >"$work/$2.buffer"
  head -c $((2 * block)) /dev/zero >"$work/$3.buffer"
  fio_pair "--iomem=mmapshared:$work/server.buffer ${*:4}" \
    "--iomem=mmapshared:$work/client.buffer --verb=$1 --scramble_buffers=0 ${*:4}" &&
    cmp -n "$block" "$work/server.buffer" "$work/client.buffer" &&
    ! cmp -s -n "$block" "$work/$3.buffer" /dev/zero
}

verified="--thread --verify=crc32c --verify_state_save=0"
check "send, with a checksum in each block" carries $size \
  fio_pair "$verified --iodepth=16" "$verified --do_verify=0 --verb=send"
check "write" carries $size one_sided write client server --thread
check "read" carries $size one_sided read server client --thread
# Such a job ends by _exit(), and so logs no counters.
check "write from forked jobs" one_sided write client server
finish
