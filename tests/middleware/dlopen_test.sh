#!/usr/bin/env bash
# A program that loads and uses libibverbs as NCCL does.
# shellcheck source=tests/middleware/lib.sh
source "$(dirname "$0")/lib.sh"
need_checker dlopen
network pair

check "writes with immediate data" carries $((1 << 20)) ranks 'a b'
finish
