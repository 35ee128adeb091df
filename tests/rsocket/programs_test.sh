#!/usr/bin/env bash
# Debian's rsocket programs, unmodified, and a plain socket program under its librspreload.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"
# shellcheck source=tests/rdmacm/pair.sh
source "$tests_dir/rdmacm/pair.sh"
need rstream riostream rcopy udpong
network pair
on a ip address add fd00:18::1/64 dev eth nodad
on b ip address add fd00:18::2/64 dev eth nodad

# both PROGRAM ADDRESS OPTION...
both() { meet "$1" "${@:3}" -- "$1" -s "$2" "${@:3}"; }

# "-T v" checks every byte.
for mode in b n a; do
  check "rstream -T $mode" prints '^custom' both rstream "$address_a" -T v -T "$mode" -S 100001 -C 5 -I 3
done
check "rstream with small messages" prints '^custom' both rstream "$address_a" -T v -S 1 -C 1000 -I 2 -k 1
check "rstream on IPv6" prints '^custom' meet rstream -b :: -T v -S 999 -C 9 -I 9 -- rstream -s fd00:18::1 -T v -S 999 -C 9 -I 9
check "riostream" prints '^custom' both riostream "$address_a" -T v -S 70000 -C 1 -I 10

# The servers below never end by themselves.
copy_file() {
  head -c 5000001 /dev/urandom >"$work/original"
  background a "$work/rcopy" "${server_prefix[@]}" rcopy
  until_heard "$work/rcopy.client" "$started" b "${client_prefix[@]}" rcopy "$work/original" "$address_a:$work/copy"
  cat "$work/rcopy.client"
  wait_until cmp "$work/original" "$work/copy" && kill -KILL "$started"
}
check "rcopy" copy_file

has_udp_port() { [[ -n $(on a ss -Huln "sport = :$1") ]]; }
ping_datagrams() {
  background a "$work/udpong" "${server_prefix[@]}" udpong -b "$address_a" -p 7174
  wait_until has_udp_port 7174
  on b "${client_prefix[@]}" udpong -s "$address_a" -p 7174 -S 1000 -C 100 -T e &&
    kill -KILL "$started"
}
check "udpong" prints '^custom +1000 +200 ' ping_datagrams

rspreload=$(compgen -G '/usr/lib/*/rsocket/librspreload.so' | sed -n 1p) || skip "librspreload is not installed"
server_prefix=(env "LD_PRELOAD=$rspreload" "$verbline" run --)
client_prefix=("${server_prefix[@]}")
tcp_segments() { on a cat /proc/net/snmp | awk '$1 == "Tcp:" && $11 ~ /^[0-9]/ { print $11 }'; }
check "rstream's plain sockets under librspreload" prints '^custom' both rstream "$address_a" -T s -T v -S 100001 -C 5 -I 3
check "and none of it went by TCP" prints '^0$' tcp_segments
check "a program that this librspreload cannot serve stays on TCP" on a "${server_prefix[@]}" /usr/bin/python3 -c "
import socket
server = socket.create_server(('$address_a', 7175))
client = socket.create_connection(('$address_a', 7175))
client.send(b'x')
assert server.accept()[0].recv(1) == b'x'"
finish
