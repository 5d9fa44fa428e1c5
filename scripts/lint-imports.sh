#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/setup-python.sh
.venv/bin/python scripts/check_import_circles.py
