#!/usr/bin/env bash
# `verbline perf`, as a user with no privileges.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"
need python3 script
network pair

perf=("${unprivileged[@]}" "$verbline" perf)
server_prefix=("${perf[@]}")
client_prefix=("${perf[@]}")
locally() { on a "${perf[@]}" "$@" --local; }

# result_holds EXPRESSION TEST FLAG...: in Python, of the document d and its first result r.
result_holds() {
  locally "${@:2}" --json >"$work/result.json" && cat "$work/result.json" && python3 -c "
import json, sys
d = json.load(sys.stdin); r = d['results'][0]
sys.exit(not ($1))" <"$work/result.json"
}

for test in {write,read,send,atomic}-{bw,lat}; do
  check "$test between hosts" prints "every byte is right" server_and_client "$test" -n 100 --verify
done
VERBLINE_LINK=udp check "the figures agree with each other" result_holds \
  "r['messages'] == 600 and abs(r['gbit_per_s'] * r['seconds'] * 1e9 / (600 * 4096 * 8) - 1) < 1e-6 \
   and r['packets'] >= 2400 and d['mtu'] == 1024" write-bw -s 4KiB -n 300 -q 2 -m 1024 -l 7 -Q 16 -t 20 -F
check "both directions are checked" result_holds "r['verified_bytes'] == 2 * 3 * 700 * 100" \
  send-bw -b -q 3 -n 700 -s 100 -I 128 -e --verify
check "-a runs every size" result_holds \
  "[r['size_bytes'] for r in d['results']] == [2 ** i for i in range(1, 24)]" read-bw -a -n 2
check "-D runs for that long" result_holds "r['seconds'] >= 0.2 and r['messages'] > 0" \
  atomic-bw -D 200ms -A cmp_and_swap -b
check "percentiles are ordered, and the histogram holds every sample" result_holds \
  "0 < r['min_us'] <= r['p50_us'] <= r['p99_us'] <= r['max_us'] \
   and sum(band['count'] for band in r['histogram']) == 200" send-lat -n 200 -e
check "delay shows as latency" result_holds "r['min_us'] >= 2000" write-lat -n 10 --impair delay=2ms
check "loss on RC is resent" result_holds "r['retransmissions'] > 0 and r['verified_bytes'] == 200 << 16" \
  write-bw -n 200 --verify --impair loss=2%
for run in "send-bw -c UD" "send-bw -c uc" "write-bw -c UC"; do
  # shellcheck disable=SC2086
  check "loss is counted by $run" result_holds \
    "r['lost_messages'] > 0 and r['messages'] + r['lost_messages'] == 600" \
    $run -n 600 -s 1K --verify --impair loss=5%
done
check "-R needs no TCP" result_holds "r['verified_bytes'] == 200 << 16" read-bw -R -q 2 -n 100 --verify
check "CSV" prints '^read-lat,RC,1,2,20,' locally read-lat -n 20 --csv
check "Gb/s" prints ' Gb/s ' locally write-bw -n 20 --report_gbits
check "progress on a terminal" prints 'messages/s .*b/s' \
  on a script -qec "$verbline perf write-bw --local -D 0.6" /dev/null

refused() { check "refuses ${*:2}" exits_with 2 "$1" locally "${@:2}"; }
refused "not a size" write-bw -s 3G
refused "drop one" write-bw -n 5 -D 1
refused "drop one" write-bw --json --csv
refused "only RC" read-bw -c UD
refused "always 8 bytes" atomic-lat -s 16
refused "its own server" write-bw "$address_a"
check "a datagram too large" exits_with 1 "path MTU" locally send-bw -c UD -s 8K
check "buffers too large" exits_with 1 "lower -s or -q" locally write-bw -s 2G -q 16000
check "an unknown device" exits_with 1 "use one of .*verbline0" locally write-bw -d nothing0
check "a path that loses everything" exits_with 1 "stopped answering" locally write-bw --impair loss=100%
check "nothing arrived is nothing verified" exits_with 1 "stopped answering" \
  locally write-bw -c UC --verify -n 10 --impair loss=100%
check "--local with a GID of the host's" prints "server $address_a on" locally write-bw -n 5 -x 0
check "a path or two within a host" result_holds "r['paths'] <= 2" write-bw -n 2000
check "no server" exits_with 1 "start the same test there" on b "${perf[@]}" write-bw "$address_a"

# start a|b NAME ARGUMENT...: in the background, with output in $work/NAME and its pid in $NAME.
start() {
  : >"$work/$2"
  ip netns exec "$net-$1" env --default-signal=INT "${perf[@]}" "${@:3}" >"$work/$2" 2>&1 &
  printf -v "$2" %s $!
  [[ $2 == client ]] || wait_until grep -q "Waiting on" "$work/$2"
}
# ends_with NAME STATUS PATTERN
ends_with() {
  local status=0
  wait "${!1}" || status=$?
  cat "$work/$1"
  ((status == $2)) && grep -qE -- "$3" "$work/$1"
}
# long_run TEST FLAG...: returns once it is under way.
long_run() {
  start a server "$@"
  start b client "$@" -D "$limit" "$address_a"
  wait_until grep -q size "$work/client"
  sleep 0.2
}
server='' client=''

start a server send-lat -R
start a client send-lat -R -n 10 '[::1]'
for end in client server; do
  check "a wildcard -R server takes IPv6: $end" ends_with $end 0 "server ::1 on"
done

start a server write-bw -s 4K
start b client read-bw -s 8K "$address_a"
for end in server client; do
  check "the $end is told what differs" ends_with $end 1 \
    "test is write-bw on the server and read-bw on the client, --size is 4 KiB on the server and 8 KiB"
done

for test in write-bw send-lat; do
  long_run $test
  kill -INT "$client"
  check "Ctrl-C keeps what $test measured" ends_with client 130 "Interrupted"
  check "and the server follows" ends_with server 130 "Interrupted"
done

for flags in "write-lat" "send-bw -R"; do
  # shellcheck disable=SC2086
  long_run $flags
  kill -KILL "$client"
  check "the server of $flags notices a dead client" ends_with server 1 "went away|stopped answering"
done
long_run read-bw
kill -KILL "$server"
check "the client notices a dead server" ends_with client 1 "went away"
finish
