# shellcheck shell=bash
# A running Soft-RoCE guest as one more host. Source it after system/lib.sh.
#
#   a (eth, $address_a) -- bridge in b -- guest (eth0 and rxe0, $guest_address)
#
# The guest sees this machine's programs and $work. The bridge counts and drops RoCE packets, so
# neither depends on the code under test.
# shellcheck disable=SC2154

guest_address=198.18.2.1
guest_address6=fd00:18::2:1
address6_a=fd00:18::1:1
shell_port=7000

# on a|b|guest COMMAND...: runs it there, for at most $limit seconds.
on() {
  if [[ $1 == guest ]]; then
    in_guest timeout -s KILL "$limit" "${@:2}"
  else
    ip netns exec "$net-$1" timeout -s KILL "$limit" "${@:2}"
  fi
}

# The guest's shell takes one command for each TCP connection. Its stderr arrives on stdout.
in_guest() {
  local output script="${*@Q} </dev/null 2>&1; printf 'status=%d' \$?; exit"
  # shellcheck disable=SC2016
  output=$(ip netns exec "$net-a" timeout -s KILL $((limit + 10)) bash -c \
    'exec 3<>"/dev/tcp/$1/$2" && printf "%s\n" "$0" >&3 && exec cat <&3' \
    "$script" "$guest_address" "$shell_port") || return 125
  printf %s "${output%status=*}"
  [[ $output =~ status=([0-9]+)$ ]] || return 125
  return "${BASH_REMATCH[1]}"
}

make_bridge() {
  local port
  on a ip address add "$address6_a/64" dev eth nodad
  on b ip address flush dev eth
  on b ip link add bridge type bridge mcast_snooping 0
  on b ip tuntap add tap mode tap
  # The queue holds a whole window while the guest is off its core.
  on b ip link set tap mtu "$TESTNET_MTU" txqueuelen 10000
  for port in eth tap; do on b ip link set "$port" master bridge up; done
  on b ip link set bridge up
  # Otherwise a batch would cross the bridge, and be counted and dropped, as one packet.
  on a ethtool -K eth tx-udp-segmentation off >/dev/null

  # After the UDP header come the opcode, and 21 bytes later a management datagram's class.
  # A private packet has an opcode that the standard lacks, or is a frame of extended mode.
  on b nft -f - <<'RULES'
table bridge wire {
  counter private {}
  counter offers {}
  counter lost_tap {}
  counter lost_eth {}
  chain watch {
    type filter hook prerouting priority 0
    udp dport 4791 @th,64,8 != { 0x00-0x17, 0x20-0x2b, 0x64, 0x65 } counter name private
    udp dport 4791 @th,64,32 0x64008000 @th,104,24 != 1 counter name private
    iifname eth udp dport 4791 @th,64,8 0x64 @th,104,24 1 @th,232,8 0x36 counter name offers
  }
  chain lossy { type filter hook forward priority 0; }
}
RULES
}

# counted NAME: the packets in one of the bridge's counters, which then starts again from zero.
counted() { on b nft reset counter bridge wire "$1" | awk '$1 == "packets" { print $2 }'; }

# with_loss COMMAND...: runs it while 1% of RoCE packets are dropped. Some must be, each way.
with_loss() {
  local side lost status=0
  for side in eth tap; do
    on b nft add rule bridge wire lossy iifname "$side" udp dport 4791 \
      numgen random mod 100 0 counter name "lost_$side" drop
  done
  "$@" || status=$?
  on b nft flush chain bridge wire lossy
  for side in eth tap; do
    lost=$(counted "lost_$side")
    echo "dropped $lost packets from $side"
    ((lost > 0)) || status=1
  done
  return "$status"
}

guest_is_up_or_ended() {
  grep -q ready "$work/guest.log" && on guest true 2>/dev/null || ! kill -0 "$1" 2>/dev/null
}

start_guest() {
  local rxe_guest=$tests_dir/tools/rxe-guest
  need qemu-system-x86_64 busybox cpio nft ethtool rdma
  [[ $(uname -m) == x86_64 ]] || skip "the guest runs this machine's programs, and is x86-64"
  cd "$work" || return
  # Fetching the kernel needs the network, which the namespaces lack.
  "$rxe_guest" --fetch || exit

  export TESTNET_MTU=4200
  network pair
  make_bridge
  : >guest.log
  TMPDIR=$work ip netns exec "$net-b" "$rxe_guest" --tap tap --mtu "$TESTNET_MTU" --timeout 900 \
    --addr "$guest_address/16" --addr "$guest_address6/64" --console "$work/console.log" -- \
    sh -c "echo ready; exec busybox nc -ll -p $shell_port -e /bin/sh" >>guest.log 2>&1 &
  disown
  limit=240 wait_until guest_is_up_or_ended $!
  on guest uname -r || {
    cat guest.log
    return 1
  }
}
