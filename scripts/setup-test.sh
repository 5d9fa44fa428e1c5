#!/usr/bin/env bash
# The programs that the protocol tests run beside the broker.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# It gives the broker a simulated wall clock.
compgen -G '/usr/lib*/faketime/libfaketimeMT.so.1' >/dev/null ||
    compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1' >/dev/null ||
    apt_install libfaketime

# Installing Debian's package would start a Prometheus server, so it is only unpacked.
if ! have promtool && [ ! -x "$CACHE/bin/promtool" ]; then
    apt_update prometheus
    # Newer releases of Debian package the tool on its own.
    package=prometheus
    apt-cache show promtool 2>/dev/null | grep -x 'Package: promtool' >/dev/null && package=promtool
    say "Unpacking promtool from Debian's $package package into $CACHE/bin"
    download=$(mktemp -d)
    trap 'rm -rf "$download"' EXIT
    (cd "$download" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package")
    dpkg-deb --extract "$download"/*.deb "$download/files"
    install -D "$download/files/usr/bin/promtool" "$CACHE/bin/promtool"
fi
