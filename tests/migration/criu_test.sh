#!/usr/bin/env bash
# moves_test.sh with the real CRIU, in a guest, since Debian 12's fails on newer kernels.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/../system/lib.sh"
PATH=$PATH:/usr/sbin
need criu qemu-system-x86_64
cd "$work"
# The guest has a /tmp of its own, and CRIU cannot reopen files that lie on the host's share.
mkdir -p tree/tests build/tests/bin
cp -R "$tests_dir"/{faults,migration,system,tools} tree/tests/
cp -R bin lib build/
cp "$build/tests/bin/traffic" build/tests/bin/
# This CRIU loses the alarm that would end a run of perftest by time.
"$tests_dir/tools/rxe-guest" --timeout 1100 --modules tun,veth,bridge,sch_tbf,nf_tables,unix_diag,inet_diag,udp_diag,tcp_diag,netlink_diag,af_packet_diag -- \
  env TEST_TIME_LIMIT=300 STREAM_LENGTH=--iters=3000 VERBLINE_BUILD="$work/build" \
  setsid --wait bash -c 'rdma link delete rxe0 && tree/tests/migration/moves_test.sh real'
