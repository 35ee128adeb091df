# shellcheck shell=bash
# Helpers for tests that run tests/faults/traffic. Each process has a name, and its output is in
# $work/NAME.log.
# shellcheck source=tests/system/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../system/lib.sh"
need setpriv
cp "$build/tests/bin/traffic" "$work/bin/"
declare -A job pid
# Options of `verbline run` for the processes that start from now on.
settings=()

# launch NAME a|b ARGUMENT...
launch() {
  : >"$work/$1.log"
  start_on "$2" "${unprivileged[@]}" "$verbline" run "${settings[@]}" -- \
    "$work/bin/traffic" "${@:3}" >>"$work/$1.log" 2>&1
  job[$1]=$!
  says "$1" '^process '
  pid[$1]=$(sed -n 's/^process //p' "$work/$1.log")
}

# has_said NAME PATTERN [TIMES]
has_said() { (($(grep -cE -- "$2" "$work/$1.log") >= ${3:-1})); }
has_said_or_ended() { has_said "$@" || ! kill -0 "${job[$1]}" 2>/dev/null; }

# says NAME PATTERN [TIMES]: it has, or does before it ends.
says() {
  wait_until has_said_or_ended "$@" && has_said "$@" && return
  echo "$1 did not say '$2'"
  return 1
}

signal() { kill "-$2" "${pid[$1]}"; }

# ends_with NAME STATUS
ends_with() {
  local status=0
  wait "${job[$1]}" 2>/dev/null || status=$?
  ((status == $2)) && return
  echo "$1 ended with status $status, not $2"
  return 1
}

# stays_well NAME...: it is still running, and ends when told to.
stays_well() {
  local name
  for name; do signal "$name" TERM && ends_with "$name" 0 || return; done
}
