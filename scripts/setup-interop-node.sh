#!/usr/bin/env bash
# The JavaScript clients and their linter, in proto-tests/node_modules.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need npm nodejs npm
cd proto-tests
cmp -s package-lock.json node_modules/.installed && exit 0
say "Installing proto-tests/package.json into proto-tests/node_modules"
npm ci --no-audit --no-fund --loglevel=error
cp package-lock.json node_modules/.installed
