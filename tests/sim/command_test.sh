#!/usr/bin/env bash
# `verbline sim` as users type it.
set -euo pipefail
verbline=${VERBLINE_BUILD:-$(dirname "$0")/../../build}/bin/verbline

fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# refused WORDS ARGUMENT...: a usage error whose message has WORDS.
refused() {
  local message status=0
  message=$("$verbline" sim "${@:2}" 2>&1) || status=$?
  [[ $status == 2 && $message == *"$1"* ]] || fail "sim ${*:2}: status $status, '$message'"
}

plain=$("$verbline" sim all-reduce --hosts 8 --hosts-per-leaf 2 --size 1048576 --rate 25000000000 \
  --delay 500ns --loss 0.01 --cut 0:1@20us,1:1@20us --mend 0:1@100us --json)
typed=$("$verbline" sim AllReduce --hosts 8 --hosts-per-leaf 2 --size '1 MiB' --rate '25 Gb/s' \
  --delay 0.5us --loss 1% --cut '[0:1@20us, 1:1 @ 20 us]' --mend 0:1@0.1ms --json)
[[ $plain == "$typed" ]] || fail "two spellings of one run differ"
/usr/bin/python3 -c '
import json, sys
run = json.load(sys.stdin)
assert run["simulated"] and run["bytes"] == 14 << 20 and len(run["scenario"]["events"]) == 3
assert run["fabric"]["lost_on_cut_cables"] > 0 and 0 < run["share_of_line_rate"] < 1
' <<<"$plain" || fail "the JSON is wrong"

text=$("$verbline" sim incast --hosts 4 --size 64K --mode Standard)
[[ $text == "Simulated incast, standard mode, dcqcn"*Goodput*Jain* ]] || fail "the table: $text"

text=$("$verbline" sim --hosts 4 --size 1M --loss 5% --deadline '0.2 ms')
[[ $text == *"deadline 200 us"*"(9"?.??"% of those posted)"*"Message time"* ]] || fail "deadlines: $text"

refused "need extended mode" --deadline 1ms --mode standard
refused "exact sums" all-reduce --deadline 1ms
refused "in no time" --deadline 0
refused "use permutation" ring
refused "from 2 to 4096" --hosts 1
refused "has no unit" --delay 0.01
refused "no cable 8:0" --cut 8:0@1us
refused "LEAF:SPINE@TIME" --cut 3
refused "use 9 hosts or more" incast --hosts 8 --senders 8
refused "at most 1024 GiB" --size 100G
refused "multiple of 8" all-reduce --message 100
