#!/usr/bin/env bash
# qperf's RC tests, connected by rdma_cm. Only its ver_* tests check what they move.
# shellcheck source=tests/middleware/lib.sh
source "$(dirname "$0")/lib.sh"
need qperf
network pair

on a "${preloaded[@]}" qperf >"$work/server.log" 2>&1 &
server=$!
wait_for_port a 19765 "$server"

# measures TEST OPTION...: qperf prints a figure above zero.
measures() {
  prints '(bw|latency|msg_rate) += +[0-9.]*[1-9]' \
    on b "${preloaded[@]}" qperf "$address_a" -cm1 -t 1 "${@:2}" "$1"
}

for test in rc_bw rc_bi_bw rc_lat rc_rdma_read_bw rc_rdma_write_bw rc_rdma_write_poll_lat \
  ver_rc_compare_swap ver_rc_fetch_add; do
  check "$test" carries 100 measures "$test"
done
on b qperf "$address_a" quit >/dev/null
check "the server ends" wait "$server"
finish
