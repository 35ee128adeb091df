# shellcheck shell=bash
# Runs a server and a client that meet through rdma_cm. Source it after system/lib.sh.
# shellcheck disable=SC2154

# A server shows no sign that it listens, so a client that came too early is run again. That will not
# do for one with several connections, of which some may have been taken: see await_listeners.
too_early='REJECTED|UNREACHABLE, error: 1|Connection refused|CM event.* 8|^rpoll: '

# until_heard LOG SERVER_PID HOST COMMAND...
until_heard() {
  local deadline=$((SECONDS + limit)) status
  while true; do
    status=0
    on "${@:3}" >"$1" 2>&1 || status=$?
    grep -qE "$too_early" "$1" && ((SECONDS < deadline)) && kill -0 "$2" 2>/dev/null || return "$status"
    sleep 0.02
  done
}

listens_in() { (($(grep -cs 'rdma_cm listens' "$1") + 0 >= $2)); }

# await_listeners LOG [COUNT]: for servers that run on Verbline with VERBLINE_LOG=info.
await_listeners() { wait_until listens_in "$1" "${2:-1}"; }

# meet SERVER_COMMAND... -- CLIENT_COMMAND...: both must succeed. Prints their output.
meet() {
  local server_command=() server status=0 level='' log=$work/$BASHPID
  while [[ $1 != -- ]]; do
    server_command+=("$1")
    shift
  done
  [[ ${server_command[0]} != @(ucmatose|udaddy) ]] || level=info
  : >"$log.server"
  VERBLINE_LOG=${level:-${VERBLINE_LOG:-}} \
    on a "${server_prefix[@]}" "${server_command[@]}" >"$log.server" 2>&1 &
  server=$!
  [[ -z $level ]] || await_listeners "$log.server" || status=1
  until_heard "$log.client" "$server" "$client_host" "${client_prefix[@]}" "${@:2}" || status=$?
  wait "$server" || status=$?
  cat "$log.server" "$log.client"
  return "$status"
}

# background a|b LOG COMMAND...: starts it, and sets $started to the id of the process itself.
background() {
  rm -f "$2.pid"
  # shellcheck disable=SC2016
  on "$1" sh -c 'echo $$ >"$0"; exec "$@"' "$2.pid" "${@:3}" >"$2" 2>&1 &
  wait_until test -s "$2.pid"
  # shellcheck disable=SC2034
  started=$(<"$2.pid")
}
