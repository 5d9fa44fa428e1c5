#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need shellcheck shellcheck
mapfile -t scripts < <(sources -name '*.sh')
shellcheck --external-sources .ci/run "${scripts[@]}"
