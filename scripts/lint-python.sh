#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/setup-python.sh
.venv/bin/ruff check .
.venv/bin/ruff format --check --quiet --exclude '*.md' .
# Tests need no types. Their harness, and any Python outside proto-tests/, do.
mapfile -t typed < <(sources -name '*.py' \( -path './proto-tests/harness/*' -o ! -path './proto-tests/*' \))
.venv/bin/mypy "${typed[@]}"
