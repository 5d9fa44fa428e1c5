#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# The program is compiled with javac -Xlint, and a warning fails it.
scripts/setup-interop-activemq.sh
