#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/setup-interop-node.sh
PATH=$ROOT/proto-tests/node_modules/.bin:$PATH
cd crates/admin/console
tsc --project .
eslint --max-warnings 0 --config "$ROOT/proto-tests/console/eslint.config.js" .
prettier --check --log-level warn --print-width 120 .
