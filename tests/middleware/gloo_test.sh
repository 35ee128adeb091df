#!/usr/bin/env bash
# Gloo on its ibverbs transport.
# shellcheck source=tests/middleware/lib.sh
source "$(dirname "$0")/lib.sh"
need_checker gloo
network pair

# Each of 4 ranks takes in at least 800 kB, in each of 3 rounds of 3 algorithms.
check "all-reduce on 4 ranks" carries $((4 * 800000 * 3 * 3)) ranks 'a b a b' 4
finish
