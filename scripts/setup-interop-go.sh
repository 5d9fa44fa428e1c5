#!/usr/bin/env bash
# The Go clients, in Go's module cache.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

for manifest in $(sources -name go.mod); do
    need go golang-go
    say "Fetching the Go modules of $manifest"
    (cd "$(dirname "$manifest")" && go mod download)
done
