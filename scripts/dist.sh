#!/usr/bin/env bash
# Builds a tarball and, where dpkg is, a Debian package. Both have RocksDB compiled in.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

OUT=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}/dist")
STAGE=$OUT/stage
MANIFEST=$ROOT/Cargo.toml
SYSTEM_LIBRARIES='^(ld-linux.*|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+))\.so'

umask 022
# Cargo reads .cargo/config.toml by its working directory, and the checkout's names the prebuilt RocksDB.
cd /
unset ROCKSDB_LIB_DIR
# Without these, RocksDB computes its checksums in software.
case $(uname -m) in
x86_64) export RUSTFLAGS=${RUSTFLAGS:--Ctarget-cpu=x86-64-v2} ;;
# RocksDB checks at run time that the processor has them. Rust code would not, so its flags stay as they are.
aarch64) export CXXFLAGS=${CXXFLAGS:--march=armv8-a+crc+crypto} ;;
esac
# Slow to build, so it is kept out of the release profile that `make run` uses.
export CARGO_PROFILE_RELEASE_LTO=fat CARGO_PROFILE_RELEASE_CODEGEN_UNITS=1

build() {
    compgen -G "$OUT/release/build/librocksdb-sys-*/out/librocksdb.a" >/dev/null ||
        say "RocksDB will be compiled from source, which takes about 17 minutes on two cores"
    # The release profile optimises some crates less to shorten the first `make run`. A package optimises them all.
    mkdir -p "$OUT"
    sed -n 's/^\([a-z0-9_-]*\)\.opt-level = .*/profile.release.package.\1.opt-level = 3/p' "$MANIFEST" |
        sort -u >"$OUT/optimise.toml"
    cargo build --manifest-path "$MANIFEST" --config "$OUT/optimise.toml" --target-dir "$OUT" --release --locked \
        --package belfry-server
}

# Refuses a program that would run only on this machine.
check_libraries() {
    local dynamic strangers
    dynamic=$(LC_ALL=C readelf --dynamic "$1")
    [[ ! $dynamic =~ RPATH|RUNPATH ]] || fail "the program has a library search path built in"
    strangers=$(sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p' <<<"$dynamic" | grep -Ev "$SYSTEM_LIBRARIES") || return 0
    fail "the program needs libraries that not every system has: $strangers"
}

# Each library in the program, with the notices that its licence asks to be passed on.
third_party_licenses() {
    local name version license
    cargo tree --manifest-path "$MANIFEST" --locked --package belfry-server --edges normal,no-proc-macro \
        --prefix none --format '{p} {l}' | grep -v '^belfry-' | sed 's/ (\*)$//' | sort -u |
        while read -r name version license; do
            printf '\n======== %s %s (%s)\n\n' "$name" "$version" "$license"
            find "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}" -maxdepth 4 -type f \
                \( -iname 'licen[cs]e*' -o -iname 'notice*' \) -exec cat {} +
        done
}

# gather FOLDER: the tarball's files, from which the package is made too.
gather() {
    install -D --strip "$OUT/release/belfry" "$1/belfry"
    check_libraries "$1/belfry"
    cp -R "$ROOT"/{CHANGELOG.md,LICENSE,README.md,config,deploy,docs} "$1"
    rm -r "$1/deploy/debian"
    sed 's|^data_dir = .*|data_dir = "/var/lib/belfry"|' "$ROOT/config/belfry.toml" >"$1/deploy/belfry.toml"
    third_party_licenses | gzip --no-name --best >"$1/third-party-licenses.txt.gz"
}

# package FOLDER VERSION. dpkg's tools expect debian/control and debian/changelog in the working directory.
package() {
    local tree=debian/tmp documents=debian/tmp/usr/share/doc/belfry
    local maintainer="${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>"
    cp -R "$ROOT/deploy/debian" .
    printf 'Maintainer: %s\n' "$maintainer" | cat - "$ROOT/deploy/debian/control" >debian/control
    printf 'belfry (%s) unstable; urgency=medium\n\n  * Belfry %s.\n\n -- %s  %s\n' \
        "${2/-/\~}" "$2" "$maintainer" "$(date --rfc-email)" >debian/changelog

    mkdir -p "$tree"/{DEBIAN,etc/belfry,lib/systemd/system,usr/{bin,share/{doc,bash-completion/completions}}}
    cp -R "$1" "$documents"
    mv "$documents/belfry" "$tree/usr/bin"
    mv "$documents/LICENSE" "$documents/copyright"
    mv "$documents/deploy/belfry.toml" "$tree/etc/belfry"
    cp "$documents/deploy/belfry.service" "$tree/lib/systemd/system"
    gzip --no-name --best <debian/changelog >"$documents/changelog.gz"
    "$tree/usr/bin/belfry" completions bash >"$tree/usr/share/bash-completion/completions/belfry"

    cp debian/{conffiles,postinst,prerm,postrm} "$tree/DEBIAN"
    (cd "$tree" && find lib usr -type f -exec md5sum {} + >DEBIAN/md5sums)
    dpkg-shlibdeps "$tree/usr/bin/belfry"
    dpkg-gencontrol
    dpkg-deb --root-owner-group --build "$tree" "$OUT" >&2
}

build
version=$("$OUT/release/belfry" --version)
version=${version#belfry }
name=belfry-$version-linux-$(uname -m)

rm -rf "$STAGE" "$OUT"/belfry[-_]*
mkdir "$STAGE"
cd "$STAGE"
gather "$name"
tar --create --gzip --owner 0 --group 0 --numeric-owner --sort name --file "$OUT/$name.tar.gz" "$name"
if have dpkg-deb; then
    need dpkg-gencontrol dpkg-dev
    package "$name" "$version"
else
    say "There is no dpkg here, so no Debian package is built"
fi
ls "$OUT"/belfry[-_]*
