#!/usr/bin/env bash
# The browser that the console's tests drive.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need chromium chromium
