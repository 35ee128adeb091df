#!/usr/bin/env bash
# Open MPI or MPICH with no variable, started by one mpirun on hosts that are network namespaces.
# usage: mpi_test.sh mpi|mpich hosts|loss|switch
# shellcheck source=tests/middleware/lib.sh
source "$(dirname "$0")/lib.sh"
need nft ethtool
need_checker "$1"
unset "${!UCX_@}" "${!OMPI_@}" "${!FI_@}"
export TMPDIR=$work HOME=$work OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TESTNET_MTU=1500

shell=$tests_dir/middleware/remote_shell
if [[ $1 == mpi ]]; then
  mpirun=(mpirun --bind-to none --mca mpi_yield_when_idle 1 --mca plm_rsh_agent "$shell"
    --mca plm_rsh_no_tree_spawn 1 ${TEST_PREFIX:+-x LD_LIBRARY_PATH} --host)
  over_tcp=(--mca pml ob1 --mca btl "tcp,self" --mca osc "^ucx")
else
  mpirun=(mpiexec.hydra -launcher rsh -launcher-exec "$shell" -iface eth -hosts)
  over_tcp=(-genv UCX_TLS "tcp,self" -genv MPI_CHECK_MEETING "$work/meeting")
  # Debian gives the library another name.
  [[ -z ${TEST_PREFIX:-} ]] || ln -s "$TEST_PREFIX/lib/libmpi.so.12" "$work/libmpich.so.12"
  [[ -z ${TEST_PREFIX:-} ]] || LD_LIBRARY_PATH+=:$work
fi
need "${mpirun[0]}"

# launch RANKS_PER_HOST 'HOST...' MPIRUN_OPTION...: every rank gets right results.
launch() {
  local host hosts=()
  for host in $2; do hosts+=("$net-$host:$1"); done
  count=$(($1 * ${#hosts[@]}))
  prints "^right on $count ranks" on a unshare --uts sh -c "hostname $net-a"' && exec "$@"' - \
    "${preloaded[@]}" "${mpirun[@]}" "$(IFS=, && echo "${hosts[*]}")" -n "$count" "${@:3}" "$checker" </dev/null
}

# The same, and through Verbline. The largest all-to-all alone moves that much between hosts.
job() {
  local hosts
  hosts=$(wc -w <<<"$2")
  carries $(($1 * hosts * $1 * (hosts - 1) * 70001)) launch "$@" &&
    (($(counted bytes_received "$work/carried.log" | wc -l) == count))
}

quietly() { preloaded=("$verbline" run --) && lacks '^verbline' "$@"; }
in_subshell() { ("$@"); }

on_hosts() {
  network pair
  check "2 ranks on one host keep their own shared memory" lacks 'bytes_received' launch 2 a
  check "4 ranks on 2 hosts" job 2 'a b'
  check "a healthy job prints nothing" in_subshell quietly launch 1 'a b'
  check "the user's choice stands, and is pointed out" \
    prints '^verbline: this job spans hosts, but' launch 1 'a b' "${over_tcp[@]}"
  # MPICH has shared memory of its own above UCX.
  [[ ${mpirun[0]} == mpirun ]] || return 0
  UCX_TLS=rc_verbs,ud_verbs,self OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_devices=any \
    check "verbs within a host, for one who asks" carries 140002 launch 2 a
}

some_were() { (($(total "$1" "$work/carried.log") > 0)); }

with_loss() {
  network star
  "$testnet" loss "$net" 1
  check "8 ranks on 4 hosts at 1% loss" job 2 'a b c d'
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
  VERBLINE_LINK=switch check "4 ranks through 2 switches" job 2 'a b'
  kill "${switches[@]}"
  check "the switches end" all_succeed "${switches[@]}"
  for host in a b; do
    check "switch $host took in the data" prints '^bytes_received [0-9]{7}' cat "$work/$host.log"
  done
}

case $2 in
  hosts) on_hosts ;;
  loss) with_loss ;;
  switch) through_switch ;;
  *) exit 2 ;;
esac
finish
