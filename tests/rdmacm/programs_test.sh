#!/usr/bin/env bash
# Debian's rdma_cm programs, unmodified, between two hosts and on one.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"
# shellcheck source=tests/rdmacm/pair.sh
source "$tests_dir/rdmacm/pair.sh"
need rping ucmatose udaddy mckey cmtime rdma_server rdma_xserver ib_write_bw stdbuf
network pair
on a ip address add fd00:18::1/64 dev eth nodad
on b ip address add fd00:18::2/64 dev eth nodad
run=("$verbline" run --)
server_prefix=("${unprivileged[@]}" "${run[@]}")
client_prefix=("${server_prefix[@]}")

# ping_pair ADDRESS [OPTION...]: -V checks every byte.
ping_pair() { meet rping -s -a "$@" -V -C 10 -S 5000 -- rping -c -a "$@" -V -v -C 10 -S 5000; }
pinged='rdma-ping-9:'

check "rping" prints "$pinged" ping_pair "$address_a"
check "rping on IPv6" prints "$pinged" ping_pair fd00:18::1
link_local() {
  on a ip address add fe80::1/64 dev eth nodad
  on b ip address add fe80::2/64 dev eth nodad
  on b ip address add fe80::3/64 dev lo
  meet rping -s -a :: -C 10 -- rping -c -a fe80::1%eth -V -v -C 10
}
check "rping on a link-local address" prints "$pinged" link_local
late_address() {
  on a "${server_prefix[@]}" rping -s -a 0.0.0.0 -C 10 &
  on b "${client_prefix[@]}" rping -c -a "$address_a" -p 9 && return 1
  on a ip address add 198.18.1.9/16 dev eth
  until_heard "$work/late" $! b "${client_prefix[@]}" rping -c -a 198.18.1.9 -V -v -C 10
  wait $! && cat "$work/late"
}
check "a wildcard listener takes an address that comes later" prints "$pinged" late_address
check "rping with its own queue pairs" prints "$pinged" ping_pair "$address_a" -q
check "ucmatose" prints "return status 0" meet ucmatose -c 20 -- ucmatose -c 20 -s "$address_a"
check "ucmatose, migrating" meet ucmatose -m -- ucmatose -m -s "$address_a"
check "udaddy" prints "data transfers complete" meet udaddy -c 4 -- udaddy -c 4 -s "$address_a"
check "rdma_server" prints "client: end 0" meet rdma_server -- rdma_client -s "$address_a"
check "rdma_xserver" prints "xclient: end 0" meet rdma_xserver -c x -- rdma_xclient -c x -s "$address_a"
for program in ib_{write,read,send,atomic}_bw ib_send_lat; do
  check "$program -R" meet "$program" -R -F -n 50 -- "$program" -R -F -n 50 "$address_a"
done
check "ib_send_bw -R on UD" meet ib_send_bw -R -F -c UD -s 512 -n 50 -- ib_send_bw -R -F -c UD -s 512 -n 50 "$address_a"

# The server never ends by itself.
connect_many() {
  local status=0
  VERBLINE_LOG=info background a "$work/cmtime" "${run[@]}" cmtime -c 2000
  await_listeners "$work/cmtime" || return
  on b "${run[@]}" cmtime -c 2000 -s "$address_a" >"$work/cmtime.client" 2>&1 || status=$?
  kill -KILL "$started"
  tail -n 20 "$work/cmtime" "$work/cmtime.client"
  ((status == 0)) && ! grep -E "event: RDMA_CM" "$work/cmtime.client"
}
# The server's worker can wake to an empty list. It then takes the list's head for a request.
connect_many_past_its_race() {
  connect_many || { grep -q 'the id is null' "$work/cmtime" && connect_many; }
}
check "cmtime with 2,000 connections" prints "^connect +:" connect_many_past_its_race

# Each end sleeps for three seconds, so this runs beside what follows.
multicast() {
  meet mckey -m 239.1.2.3 -b "$address_a" -p 0x111 -- mckey -m 239.1.2.3 -b "$address_b" -s -C 20
}
(
  server_prefix=("${run[@]}") client_prefix=("${run[@]}")
  multicast >"$work/mckey" 2>&1
) &
mckey=$!
server_prefix=("${run[@]}")
client_prefix=("${run[@]}")
client_host=a

check "rdma_server on 127.0.0.1" prints "client: end 0" meet rdma_server -- rdma_client -s 127.0.0.1
check "rdma_server on ::1" prints "client: end 0" meet rdma_server -s ::1 -- rdma_client -s ::1
check "no listener" exits_with 255 "REJECTED, error 8" on a "${run[@]}" rping -c -a 127.0.0.1 -p 9

# many_pairs COUNT ADDRESS
many_pairs() {
  local pair pairs=() status=0
  for ((pair = 0; pair < $1; pair++)); do
    ping_pair "$2" -p $((30000 + pair)) >"$work/pair$pair" &
    pairs+=($!)
  done
  for pair in "${!pairs[@]}"; do
    if ! wait "${pairs[pair]}" || ! grep -q "$pinged" "$work/pair$pair"; then
      status=1
      cut -c1-100 "$work/pair$pair"
    fi
  done
  return "$status"
}

# The victims would ping for ever.
kill_among_pairs() {
  local server client others
  background a "$work/victim" "${run[@]}" stdbuf -oL rping -s -a 127.0.0.1 -p 7 -v
  server=$started
  until_heard "$work/survivor" "$server" a "${run[@]}" rping -c -a 127.0.0.1 -p 7 &
  client=$!
  wait_until grep -q rdma-ping "$work/victim"
  many_pairs 8 127.0.0.1 &
  others=$!
  kill -KILL "$server"
  wait "$others" || return
  wait "$client" || (($? != 137))
}
check "eight pairs finish, and a killed process ends only its own peer" kill_among_pairs
check "mckey" wait "$mckey"
check "mckey received everything" prints "receiving data transfers" cat "$work/mckey"

# on_many_ports a|b COMMAND...: runs 128 copies at once, each with its port as the last argument.
on_many_ports() { seq 31000 31127 | on "$1" xargs -P 128 -n 1 "${run[@]}" "${@:2}"; }
crowd() {
  VERBLINE_LOG=info on_many_ports a rping -s -a "$address_a" -C 1 -S 30 -p >>"$work/crowd" 2>&1 &
  await_listeners "$work/crowd" 128 || return
  on_many_ports b rping -c -a "$address_a" -V -v -C 1 -S 30 -p 2>&1 | sort | uniq -c
  wait $!
}
check "128 processes on one address" prints "128 ping data" crowd

client_host=b
silent_death() {
  local client
  background a "$work/doomed" "${run[@]}" stdbuf -oL rping -s -a "$address_a" -v
  until_heard "$work/left" "$started" b "$verbline" run --peer-timeout 1 -- rping -c -a "$address_a" &
  client=$!
  wait_until grep -q rdma-ping "$work/doomed"
  kill -KILL "$started"
  wait "$client" || (($? != 137)) || return
  cat "$work/left"
}
check "a peer that was alone on its host is killed" prints "DISCONNECT|completion failed" silent_death

server_prefix=("$verbline" run --impair loss=10% --)
client_prefix=("${server_prefix[@]}")
check "ucmatose at 10% loss" meet ucmatose -c 10 -C 2 -- ucmatose -c 10 -C 2 -s "$address_a"

server_prefix=("$build/tests/bin/sandboxed" "${run[@]}")
client_prefix=("${server_prefix[@]}")
check "rping without raw sockets, netlink or io_uring" prints "$pinged" ping_pair "$address_a"

if compgen -G "$work/lib/libverbline-dpdk*" >/dev/null; then
  dpdk="--no-huge -m 512 --no-pci --no-shconf --vdev net_af_packet0,iface=eth"
  on b ethtool -K eth tx off >/dev/null
  server_prefix=("$verbline" run --dpdk "$dpdk" --addr 198.18.3.1/16 --)
  client_prefix=("${run[@]}")
  check "rping from UDP to DPDK" prints "$pinged" ping_pair 198.18.3.1
  client_prefix=("$verbline" run --dpdk "$dpdk" --addr 198.18.3.2/16 --)
  check "rping on DPDK" prints "$pinged" ping_pair 198.18.3.1
fi
finish
