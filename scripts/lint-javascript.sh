#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/setup-interop-node.sh
cd proto-tests
node_modules/.bin/eslint --max-warnings 0 .
