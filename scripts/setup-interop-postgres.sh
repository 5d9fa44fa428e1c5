#!/usr/bin/env bash
# PostgreSQL's programs and PgBouncer. The tests start servers of their own, with the `initdb` on the path or else Debian's newest.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# Debian's package starts a service, which the tests do not use.
if ! have pgbouncer && [ ! -x /usr/sbin/pgbouncer ]; then
    apt_install pgbouncer
    if [ -d /run/systemd/system ]; then
        as_root systemctl disable --now pgbouncer
    fi
fi

if have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; then
    exit 0
fi

# Without this setting, installing the package would make and start a server.
setting=/etc/postgresql-common/createcluster.d/belfry-tests.conf
apt_install postgresql-common
trap 'as_root rm -f "$setting"' EXIT
echo 'create_main_cluster = false' | as_root install -D --mode 0644 /dev/stdin "$setting"
apt_install postgresql
