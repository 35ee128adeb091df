#!/usr/bin/env bash
# Stock programs on several engines, on each link that can have them.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/rdmacm/pair.sh
source "$tests_dir/rdmacm/pair.sh"
need ucmatose ib_write_bw taskset pgrep
network pair
af_packet=--vdev=net_af_packet,iface=eth

# Each connection has completion queues of its own, so they are spread over the engines.
# crowd SERVER_ADDRESS 'OPTIONS OF A' 'OPTIONS OF B'
# shellcheck disable=SC2086
crowd() {
  local ucmatose=(ucmatose -c 6 -C 40 -S 9000 -p $((next_port++))) status=0
  : >"$work/crowd"
  on a "$verbline" run --log info $2 -- "${ucmatose[@]}" -b "$1" >"$work/crowd" 2>&1 &
  await_listeners "$work/crowd" &&
    on "$client_host" "$verbline" run $3 -- "${ucmatose[@]}" -s "$1" && wait $! || status=$?
  cat "$work/crowd"
  return "$status"
}

agreed='totals:.* extended_connections=6 '
check "UDP" prints "$agreed" crowd "$address_a" "--engines 3" "--engines 2"
if [[ -e $work/lib/libverbline-dpdk.so ]]; then
  dpdk_a="--addr 198.18.1.9/16 --dpdk=$af_packet"
  check "a queue of a DPDK port for each engine" prints "$agreed" \
    crowd 198.18.1.9 "--engines 3 $dpdk_a" "--engines 2 --addr 198.18.2.9/16 --dpdk=$af_packet"
  check "the engines of one DPDK port reach each other" on a env LD_LIBRARY_PATH="$work/lib" \
    VERBLINE_DPDK="$af_packet" "$build/tests/bin/engines_test"
  check "a port with too few queues says so" prints 'queues for 1 of the 2 engines; ' on a \
    "$verbline" run --engines 2 --addr 198.18.1.9 --dpdk "$af_packet,qpairs=1" -- ibv_devinfo
fi
client_host=a
check "one host" prints 'totals:.* same_host_packets=' crowd "$address_a" "--engines 3" "--engines 2"
keeps_to_kernel() { crowd "$address_a" "--link udp" "" 2>&1 | grep totals: | grep -v same_host; }
check "--link udp sends nothing through memory" keeps_to_kernel

# The field of /proc/PID/task/*/status, for the engines' threads.
of_threads() {
  local task
  for task in /proc/"$(pgrep -P "$idle_server")"/task/*; do
    [[ $(<"$task/comm") != verbline ]] || awk -v field="$1:" '$1 == field { print $2 }' "$task/status"
  done | xargs
}
threads_show() { [[ $(of_threads "$1") == "$2" ]]; }

core=$(taskset -cp $$ | grep -oE '[0-9]+$')
start_on a "$verbline" run --engines 2 --pin "$core" --busy-poll on -- ib_write_bw -F
idle_server=$!
check "--pin holds the engines' threads" wait_until threads_show Cpus_allowed_list "$core $core"
check "--busy-poll keeps them running" wait_until threads_show State "R R"
stop "$idle_server"
finish
