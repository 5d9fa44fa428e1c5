#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

for manifest in $(sources -name go.mod); do
    need go golang-go
    unformatted=$(gofmt -l "$(dirname "$manifest")")
    [ -z "$unformatted" ] || fail "gofmt would change $unformatted"
    (cd "$(dirname "$manifest")" && go vet ./...)
done
