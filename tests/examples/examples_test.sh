#!/usr/bin/env bash
# Every example, and every program in the docs.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"
network pair
examples=$build/examples

check "hello" prints "Hello over RDMA" on a "$examples/hello"
check "hello is under 40 lines" test "$(wc -l <"$tests_dir/../examples/hello.cpp")" -lt 40
check "key_value" prints "handler .*all values right" on a "$examples/key_value"
check "lock_service" prints "counted to 400" on a "$examples/lock_service"
for mode in auto standard; do
  check "all_reduce under faults, in mode $mode" prints "reduce-on-write 5 ranks .*all sums right" \
    on a env VERBLINE_MODE=$mode VERBLINE_IMPAIR=loss=2%,duplicate=2% "$examples/all_reduce" 5 1
done
check "cache_blocks" prints "all 256 blocks" on a "$examples/cache_blocks"
check "detector_stream" prints "in [1-9][0-9]* gaps" \
  on a env VERBLINE_IMPAIR=loss=2% "$examples/detector_stream"

copies() { on a "$examples/file_transfer" "$1" "$1.copy" && cmp "$1" "$1.copy"; }
head -c 20000001 /dev/urandom >"$work/large"
: >"$work/empty"
check "file_transfer" copies "$work/large"
check "file_transfer of nothing" copies "$work/empty"
check "file_transfer overwrites nothing" exits_with 1 "exists|refused" copies "$work/large"
check "and says what it needs" exits_with 1 "name the file" on a "$examples/file_transfer"

between_hosts() {
  : >"$work/server.log"
  on a "$examples/$1" listen "$address_a" 7471 "${@:2:1}" >"$work/server.log" &
  wait_until grep -q listening "$work/server.log" &&
    on b "$examples/$1" connect "$address_a" 7471 "${@:3}" && wait $!
}
for example in key_value lock_service cache_blocks detector_stream; do
  check "$example between hosts" between_hosts $example
done
check "file_transfer between hosts" between_hosts file_transfer "$work/far" "$work/large"
check "a mistyped role" exits_with 1 "listen ADDRESS PORT" on a "$examples/key_value" Listen "$address_a" 7471
check "the file is the same" cmp "$work/large" "$work/far"

for program in "$build"/tests/examples/bin/doc_*; do
  check "${program##*/}" on a "$program"
done
finish
