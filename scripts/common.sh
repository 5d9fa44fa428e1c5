# shellcheck shell=bash
# Shared by the set-up and lint scripts. Each of them may run any number of times.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/belfry
export ROOT CACHE
cd "$ROOT"

say() { echo "==> $*" >&2; }

fail() {
    echo "error: $*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        fail "this needs root, and there is no sudo: $*"
    fi
}

# Fetches the package lists, once for each script.
apt_update() {
    have apt-get || fail "there is no apt-get here. Install your system's equivalent of these Debian packages: $*"
    [ -n "${APT_UPDATED:-}" ] || as_root apt-get update -qq
    APT_UPDATED=yes
}

# Installs those of the given Debian packages that are missing.
apt_install() {
    local package missing=()
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing with apt-get: ${missing[*]}"
    apt_update "${missing[@]}"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# need COMMAND PACKAGE...: installs the packages unless the command is on the path.
need() { have "$1" || apt_install "${@:2}"; }

# Lists the project's own files that match a `find` expression.
sources() {
    find . \( -name target -o -name node_modules -o -name '.?*' \) -prune -o -type f \( "$@" \) -print | sort
}
