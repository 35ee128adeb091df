#!/usr/bin/env bash
# Moves a process in the middle of checked WRITEs, READs, SENDs and atomics.
# usage: moves_test.sh stand-in|real    which CRIU; only the real one leaves the network namespace
# shellcheck source=tests/faults/lib.sh
source "$(dirname "$0")/../faults/lib.sh"
criu=$1
[[ $criu == real ]] || PATH=$tests_dir/migration/stand-in:$PATH
need criu nft ethtool ib_write_bw
TESTNET_MTU=1500 network lan 4 10gbit
saved=$work/saved moves=0
# Without CAP_SYS_RESOURCE, CRIU can save only its own user's processes.
[[ $criu != real ]] || ((16#$(awk '/^CapEff/ { print $2 }' /proc/self/status) >> 24 & 1)) || unprivileged=()
exec </dev/null

# begin HOST [PAUSE_MS]: a server on host 1, and its client.
begin() {
  here=$1 flows=0
  launch server 1 serve && says server listening &&
    launch client "$here" 198.18.0.1 "pause_ms=${2:-0}" ack_timeout_ms=67 nothing && says client flowing ||
    ! cat "$work/server.log" "$work/client.log"
}
flows() { signal client USR1 && says client unharmed $((++flows)); }
end() {
  flows && signal client TERM && wait_until has_said client '^done: 2 connections' && stays_well server &&
    ! grep -E 'verbline:|BUG|refused' "$work/client.log" "$work/server.log"
}
is_gone() { [[ $criu != real || ! -e /proc/$1 ]]; }
save() {
  rm -rf "$saved" && "$verbline" checkpoint "${pid[$1]}" "$saved" && wait_until is_gone "${pid[$1]}" || return
  # A restored process is not our child.
  [[ $criu != real ]] || wait "${job[$1]}" 2>/dev/null || job[$1]=${pid[$1]}
}

# Gives the saved process another address.
relocate() {
  ((++moves))
  if [[ $criu == real ]]; then
    here=$((2 + moves % 3))
  elif ((here != 1)); then
    on "$here" ip address flush dev eth
    on "$here" ip address add "198.18.0.$((100 + moves % 7))/24" dev eth
  fi
}
restore() { ip netns exec "$net-$here" "$verbline" restore "$saved" "$@"; }
# move NAME [SECONDS]
move() { save "$1" && relocate && sleep "${2:-0}" && restore && flows; }
ten_moves() {
  for _ in {1..10}; do move client >>"$work/times" || return; done
}

check "a stream between two hosts" begin 2
check "is moved ten times" ten_moves
sed 's/^/    /' "$work/times"
check "only the owner can read a checkpoint" test -z "$(find "$saved" -perm /077)"
check "its peer waits far longer than its retries last" move client 2
check "a checkpoint overwrites nothing" exits_with 1 "not an empty folder" "$verbline" checkpoint "${pid[client]}" "$saved"
failure=--fail
[[ $criu != real ]] || failure=--no-such-option
check "a failed checkpoint leaves it running" exits_with 1 "goes on where it was" \
  "$verbline" checkpoint "${pid[client]}" "$work/failed" --criu="$failure"
check "a process with no device is refused" exits_with 1 "no soft device" "$verbline" checkpoint $$ "$work/none"
chmod 755 "$saved"
check "so is a checkpoint that others can read" exits_with 1 "open to other users" restore
check "nothing is lost or done twice" end

check "a stream through shared memory" begin 1
check "leaves the host" move client
check "and loses nothing" end

stock_program() {
  local server stream=("${unprivileged[@]}" "$verbline" run -- ib_write_bw -R -F "${STREAM_LENGTH:---duration=3}")
  start_on 1 "${stream[@]}"
  server=$!
  wait_until on 1 grep -q 'verbline/2/all/mailbox/[4-7][0-9a-f]\{15\}' /proc/net/unix
  here=2
  start_on 2 "${stream[@]}" 198.18.0.1 >"$work/perftest.log" 2>&1
  job[perftest]=$!
  wait_until is_streaming && pid[perftest]=$(pgrep -P "${job[perftest]}") &&
    save perftest && relocate && restore && wait "$server" && wait_until has_said perftest '^ 65536 '
}
is_streaming() { on 2 "$verbline" stat --prometheus | grep -E '^verbline_qp_bytes_sent_total.* [0-9]{7}' >/dev/null; }
check "stock perftest is moved, and disconnects by rdma_cm" stock_program

"$verbline" keygen "$work/key" >/dev/null
((${#unprivileged[@]} == 0)) || chown 65534 "$work/key"
settings=(--key-file "$work/key")
# A light one, so that a second restore finds its peer nearly as it left it.
check "a stream under a key" begin 2 10
check "is moved" move client
check "and moved again" move client
if [[ $criu == real ]]; then
  # sessions COMMAND...: those under which host $here seals packets meanwhile.
  sessions() {
    on "$here" nft 'add table ip tap; add set ip tap seen { typeof @th,256,64; flags dynamic; }
      add chain ip tap out { type filter hook output priority 0; }
      add rule ip tap out udp dport 4791 @th,160,32 0xd64c5345 add @seen { @th,256,64 }'
    "$@" >&2
    on "$here" nft list set ip tap seen | grep -oE '0x[0-9a-f]+' | sort
    on "$here" nft delete table ip tap
  }
  twice() {
    save client && sessions restore >"$work/first" && flows || return
    signal client KILL && wait_until is_gone "${pid[client]}"
    sessions exits_with 1 "lost connections" restore >"$work/second"
    [[ -s $work/first && -s $work/second && -z $(comm -12 "$work/first" "$work/second") ]] &&
      wait_until has_said client '^ended' && ! grep BUG "$work/client.log" "$work/server.log"
  }
  check "a second restore seals under a new session, and is turned away" twice
  check "its peer is unharmed" stays_well server
else
  check "and loses nothing" end
fi

pinned() {
  local address
  settings=() here=2 flows=0
  on 2 ip address replace 198.18.0.50/24 dev eth
  launch server 1 serve && says server listening || return
  settings=(--addr 198.18.0.50)
  launch client 2 198.18.0.1 nothing && says client flowing && save client && relocate || return
  on 2 ip address flush dev eth to 198.18.0.50
  address=198.18.0.$((50 + here))
  on "$here" ip address add "$address/24" dev eth
  if [[ $criu == real ]]; then
    exits_with 1 "give --addr" restore && wait_until is_gone "${pid[client]}" || return
  fi
  restore --addr "$address" && end
}
check "a process that had --addr is given another" pinned

settings=(--mode standard)
check "a stream in standard mode" begin 2
check "is refused" exits_with 1 "standard RoCEv2" "$verbline" checkpoint "${pid[client]}" "$work/standard"
check "and goes on" end
finish
