#!/bin/sh
# Runs a test if there is a GPU, and otherwise reports it as skipped.
for device in /dev/nvidia[0-9]* /dev/dxg; do
  [ ! -e "$device" ] || exec "$0.bin" "$@"
done
echo "SKIPPED: this test needs a GPU, and this machine has none."
cat >"${XML_OUTPUT_FILE:-/dev/null}" <<XML
<testsuites><testsuite name="gpu" tests="1" skipped="1">
<testcase name="gpu" status="notrun" result="skipped"><skipped message="no GPU"/></testcase>
</testsuite></testsuites>
XML
