#!/usr/bin/env bash
# Against the kernel's Soft-RoCE, and on it as a real device, all in one boot of the guest.
# usage: soft_roce_test.sh [PATTERN]   runs only the cases whose names match
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"
# shellcheck source=tests/rdmacm/pair.sh
source "$tests_dir/rdmacm/pair.sh"
# shellcheck source=tests/interop/guest.sh
source "$tests_dir/interop/guest.sh"
pattern=${1:-.}
need rping rstream udaddy ibv_devices ibv_rc_pingpong ib_write_bw
cp "$build"/tests/bin/{verbs_check,device_choice,api_test} "$work/bin/"
verbs_check=$work/bin/verbs_check
cases=0

# try NAME COMMAND...: one case, on a port of its own.
try() {
  [[ $1 =~ $pattern ]] || return 0
  local started_at=$SECONDS
  port=$((next_port++)) cases=$((cases + 1))
  check "$@"
  echo "    ($((SECONDS - started_at)) s)"
}

# The ends that a case can have: where each runs, its RoCE addresses, and what precedes its program.
declare -A host=([rxe]=guest [preloaded_rxe]=guest [udp]=a [dpdk]=a [bridge]=b)
declare -A ipv4=([rxe]=$guest_address [udp]=198.18.1.1 [dpdk]=198.18.1.2 [bridge]=198.18.3.1)
declare -A ipv6=([rxe]=$guest_address6 [udp]=$address6_a [dpdk]=fd00:18::1:2)
ipv4[preloaded_rxe]=${ipv4[rxe]} ipv6[preloaded_rxe]=${ipv6[rxe]}
declare -A tcp_address=([guest]=$guest_address [a]=${ipv4[udp]} [b]=${ipv4[bridge]})

# launcher END: sets $launch. No end is told its peer's kind, or a mode.
launcher() {
  case $1 in
    rxe) launch=() ;;
    dpdk) launch=("$verbline" run --dpdk "--vdev=net_af_packet,iface=eth"
      --addr "${ipv4[dpdk]}/16,${ipv6[dpdk]}/64" --) ;;
    *) launch=("$verbline" run --) ;;
  esac
}

# between tcp|cm SERVER_ARG... -- CLIENT_ARG...: runs a program on the ends $server and $client,
# which meet on $port of TCP or rdma_cm. Both must succeed.
between() {
  local through=$1 command=() launch pid status=0
  for ((;;)); do
    shift
    [[ $1 != -- ]] || break
    command+=("$1")
  done
  launcher "$server"
  on "${host[$server]}" "${launch[@]}" "${command[@]}" >"$work/server.log" 2>&1 &
  pid=$!
  [[ $through == cm ]] || wait_for_port "${host[$server]}" "$port" "$pid"
  launcher "$client"
  until_heard "$work/client.log" "$pid" "${host[$client]}" "${launch[@]}" "${@:2}" || status=$?
  wait "$pid" || status=$?
  tail -n +1 "$work/server.log" "$work/client.log" | cut -c1-120
  return "$status"
}

# operations ipv4|ipv6 all|reliable MTU
operations() {
  local -n address=$1
  local place=("${tcp_address[${host[$server]}]}" "$port")
  between tcp "$verbs_check" "$2" "$3" "${address[$server]}" serve "${place[@]}" \
    -- "$verbs_check" "$2" "$3" "${address[$client]}" ask "${place[@]}"
}

# pings ipv4|ipv6 [SERVER_ARG...]: SEND, READ and WRITE over rdma_cm. -V checks every byte.
pings() {
  local -n address=$1
  local rping=(rping -a "${address[$server]}" -p "$port" -V -C 10 -S 9000)
  prints "rdma-ping-9:" between cm "${rping[@]}" -s "${@:2}" -- "${rping[@]}" -c -v
}

# The service ID lookup, and replies by an address handle made from a completion.
datagrams() {
  prints "data transfers complete" between cm udaddy -b "${ipv4[$server]}" \
    -- udaddy -s "${ipv4[$server]}"
}

# More than the peer's buffer holds, so that it is reused. Its status hides some failures.
streams() {
  local rstream=(rstream -p "$port" -T v -T b -S 100001 -C 6 -I 2)
  prints "^custom +97k +6 +2 " between cm "${rstream[@]}" -b "${ipv4[$server]}" \
    -- "${rstream[@]}" -s "${ipv4[$server]}" &&
    grep -q ^custom "$work/server.log" && grep -q ^custom "$work/client.log"
}

# stock PROGRAM ARG...: one that meets over TCP, where the client names the server last.
stock() { between tcp "$@" -p "$port" -- "$@" -p "$port" "${tcp_address[${host[$server]}]}"; }

# Verbline must have offered extended mode, and then have sent only the standard's opcodes.
stays_standard() {
  counted offers >/dev/null
  "$@" || return
  local offers private
  offers=$(counted offers) private=$(counted private)
  echo "$offers offers, $private private packets"
  ((offers > 0 && private == 0))
}

# Shows that the bridge would have seen a private packet.
verbline_pair_goes_private() {
  on b ip address add "${ipv4[bridge]}/16" dev bridge
  server=bridge client=udp operations ipv4 all 4096 && (($(counted private) > 0))
}

against_soft_roce() {
  local name="peer: $client to $server"
  try "$name, RC, UC and UD on IPv4" stays_standard operations ipv4 all 1024
  try "$name, RC, UC and UD on IPv6" stays_standard operations ipv6 all 4096
  try "$name, RC at 1% loss" stays_standard with_loss operations ipv4 reliable 1024
  try "$name, rping on IPv4" stays_standard pings ipv4
  try "$name, rping on IPv6" stays_standard pings ipv6
  try "$name, udaddy" datagrams
  try "$name, rstream" stays_standard streams
}

listed() {
  local names
  names=$(on guest "$verbline" run "$@" -- ibv_devices | awk 'NR > 2 { print $1 }' | xargs)
  echo "devices: $names"
}

# Soft-RoCE holds UDP port 4791 in the guest's first network namespace, which a NIC would not. A
# second one on the same wire has the port free, and rxe0 has its address too.
shared_address=198.18.2.2
beside_rxe() {
  on guest test -e /run/netns/beside || {
    on b bridge link set dev tap hairpin on
    on guest sh -ec "ip netns add beside; ip link add second link eth0 netns beside type macvlan; \
      ip -n beside address add $shared_address/16 dev second; ip -n beside link set second up"
  } && on guest nsenter --net=/run/netns/beside "$@"
}
in_first() { on guest "$@"; }

# chosen beside_rxe|in_first OWN_ADDRESS OPTION...
chosen() { "$1" "$verbline" run "${@:3}" -- "$work/bin/device_choice" "$2" "$address_a"; }

api_tests() {
  limit=180 prints "PASSED +] [1-9]" on guest env LD_LIBRARY_PATH="$work/lib" VERBLINE_DEVICES=real \
    VERBLINE_TEST_ADDR="$guest_address" "$work/bin/api_test" --gtest_brief=1
}

start_guest
links=(udp)
if compgen -G "$work/lib/libverbline-dpdk*" >/dev/null; then
  links+=(dpdk)
else
  echo "SKIP: the DPDK cases, as this build has no DPDK"
fi
for link in "${links[@]}"; do
  server=rxe client=$link against_soft_roce
  server=$link client=rxe against_soft_roce
done
try "peer: two Verbline ends do send private packets" verbline_pair_goes_private

try "real: rxe0 is listed first" prints "^devices: rxe0 verbline0$" listed
try "real: --devices real" prints "^devices: rxe0$" listed --devices real
try "real: --devices soft" prints "^devices: verbline0$" listed --devices soft
try "real: one process uses both devices" beside_rxe "$verbline" run -- \
  "$verbs_check" all 4096 "$shared_address@verbline0" both "$guest_address@rxe0"

shared=(chosen beside_rxe "$shared_address")
try "choice: rxe0 wins a shared address" prints "^chosen: rxe0$" "${shared[@]}"
try "choice: forced onto rxe0" prints "^chosen: rxe0$" "${shared[@]}" --devices real
try "choice: forced onto verbline0" prints "^chosen: verbline0$" "${shared[@]}" --devices soft
try "choice: forced onto a port that Soft-RoCE holds" exits_with 1 "4791.*Soft-RoCE" \
  chosen in_first "$guest_address" --devices soft
[[ ${links[*]} != *dpdk ]] || try "choice: rxe0 wins over DPDK" prints "^chosen: rxe0$" \
  chosen in_first "$guest_address" --dpdk --vdev=net_af_packet,iface=eth0 \
  --addr "$guest_address/16"

server=preloaded_rxe client=udp
try "real: every operation" prints "$guest_address is on rxe0" \
  stays_standard operations ipv4 all 4096
try "real: rping serves a wildcard address" stays_standard pings ipv4 -a 0.0.0.0
try "real: udaddy serves" datagrams
try "real: rstream serves" stays_standard streams
server=udp client=preloaded_rxe
try "real: rping calls on IPv6" stays_standard pings ipv6
try "real: rstream calls" stays_standard streams
server=preloaded_rxe
try "real: ibv_rc_pingpong" stock ibv_rc_pingpong -g 1 -e -c -n 20
try "real: ib_write_bw" prints "Device +: rxe0" stock ib_write_bw -F -x 1 -s 4096 -n 20
try "api: the C++ API's tests on rxe0" api_tests

((cases > 0)) || { echo "no case matches $pattern" && exit 2; }
((failures == 0)) || grep -v "speed is unknown" "$work/console.log" | tail -n 30
finish
