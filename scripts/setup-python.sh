#!/usr/bin/env bash
# The Python clients, test runner and linters, in .venv.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

REQUIREMENTS=proto-tests/requirements.txt
INSTALLED=.venv/requirements.txt

cmp -s "$REQUIREMENTS" "$INSTALLED" && exit 0

need python3 python3
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || fail "the tests need Python 3.11 or later"
if [ ! -x .venv/bin/pip ]; then
    python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv
    python3 -m venv .venv
fi
# Qpid Proton is compiled from source.
need cc build-essential
python3 -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    apt_install python3-dev
say "Installing $REQUIREMENTS into .venv"
.venv/bin/pip install --quiet --disable-pip-version-check --requirement "$REQUIREMENTS"
cp "$REQUIREMENTS" "$INSTALLED"
