#!/usr/bin/env bash
# rdma-core's own Python tests, as the distribution installs them, less those for one vendor.
# shellcheck source=tests/system/lib.sh
source "$(dirname "$0")/lib.sh"
suite=/usr/share/doc/rdma-core/tests
least_passing=120

[[ -d $suite ]] || skip "python3-pyverbs has not installed $suite"
network pair
limit=280
cp -r "$suite" "$work/tests"
cd "$work"
find tests -name '*.gz' -exec gunzip {} +
rm tests/test_{mlx5,efa,cuda}*

status=0
on a env PYTHONPATH=. "$verbline" run -- /usr/bin/python3 tests/run_tests.py -v "$@" >log 2>&1 ||
  status=$?
ran=$(sed -nE 's/^Ran ([0-9]+) tests?.*/\1/p' log)
skipped=$(sed -nE 's/^OK \(skipped=([0-9]+)\)/\1/p' log)
if ((status != 0)) || ! grep -q '^OK' log; then
  cat log
  exit 1
fi
sed -nE "s/.*skipped ['\"](.*)['\"]$/skipped: \1/p" log | sort | uniq -c
echo "$((ran - ${skipped:-0})) of $ran passed, and none failed"
(($# > 0 || ran - ${skipped:-0} >= least_passing))
