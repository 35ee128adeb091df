#!/usr/bin/env bash
# Open MPI over UCX, started by one mpirun on hosts that are network namespaces.
# usage: mpi_test.sh hosts|loss|switch
# shellcheck source=tests/middleware/lib.sh
source "$(dirname "$0")/lib.sh"
need mpirun nft ethtool
need_checker mpi
force_ucx_onto_verbs
export TMPDIR=$work OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

over_ucx=(--mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_devices any
  --mca pml_ucx_tls any -x UCX_TLS -x UCX_FENCE_MODE)

# job RANKS_PER_HOST 'HOST...' MPIRUN_OPTION...: every rank gets right results, through Verbline.
job() {
  local host hosts=() count
  for host in $2; do hosts+=("$net-$host:$1"); done
  count=$(($1 * ${#hosts[@]}))
  # The largest all-to-all alone moves that much.
  carries $((count * (count - 1) * 70001)) prints "^right on $count ranks" \
    on a unshare --uts sh -c "hostname $net-a"' && exec "$@"' - "${preloaded[@]}" \
    mpirun --host "$(IFS=, && echo "${hosts[*]}")" --bind-to none --mca mpi_yield_when_idle 1 \
    --mca plm_rsh_agent "$tests_dir/middleware/remote_shell" --mca plm_rsh_no_tree_spawn 1 \
    ${TEST_PREFIX:+-x LD_LIBRARY_PATH} "${@:3}" "$checker" &&
    (($(counted bytes_received "$work/carried.log" | wc -l) == count))
}

forwarded=(-x LD_PRELOAD -x VERBLINE_LOG)

on_hosts() {
  network pair
  check "2 ranks on one host" job 2 a "${over_ucx[@]}"
  check "4 ranks on 2 hosts" job 2 'a b' "${over_ucx[@]}" "${forwarded[@]}"
}

some_were() { (($(total "$1" "$work/carried.log") > 0)); }

with_loss() {
  network star
  "$testnet" loss "$net" 1
  # UCX otherwise stops its idle UD interface's timer, and never resends a lost connection reply.
  check "16 ranks on 4 hosts at 1% loss" job 4 'a b c d' "${over_ucx[@]}" "${forwarded[@]}" \
    -x UCX_ADAPTIVE_PROGRESS=n
  check "packets were sent again" some_were retransmitted_packets
}

through_switch() {
  [[ -e $work/lib/libverbline-dpdk.so ]] || skip "this build has no DPDK link"
  network pair
  local host number=0 switches=()
  for host in a b; do
    number=$((number + 1))
    ip netns exec "$net-$host" "$verbline" switch --addr "198.18.$number.9/16" \
      --dpdk --vdev=net_af_packet,iface=eth >"$work/$host.log" 2>&1 &
    switches+=($!)
    wait_until test -s "$work/$host.log"
  done
  # Newer UCX looks for a route in the kernel, which knows nothing of the switch's port.
  check "4 ranks through 2 switches" job 2 'a b' "${over_ucx[@]}" "${forwarded[@]}" \
    -x VERBLINE_LINK=switch -x UCX_IB_ROCE_REACHABILITY_MODE=all
  kill "${switches[@]}"
  check "the switches end" all_succeed "${switches[@]}"
  for host in a b; do
    check "switch $host took in the data" prints '^bytes_received [0-9]{7}' cat "$work/$host.log"
  done
}

case $1 in
  hosts) on_hosts ;;
  loss) with_loss ;;
  switch) through_switch ;;
  *) exit 2 ;;
esac
finish
