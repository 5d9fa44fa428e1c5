#!/usr/bin/env bash
# What `cargo build` needs beyond Rust: a C++ compiler, libclang and RocksDB.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# The version that the `rocksdb` crate bundles. Its bindings fit no other.
ROCKSDB_VERSION=11.8.1
PREFIX=$CACHE/rocksdb-$ROCKSDB_VERSION
CONFIG=.cargo/config.toml

have cargo || fail "Rust is not installed: see https://rustup.rs"
need c++ build-essential

# Elsewhere, libclang comes with Xcode's tools or the system's clang package.
if [ -z "${LIBCLANG_PATH:-}" ] && have apt-get; then
    compgen -G '/usr/lib/llvm-*/lib/libclang.so' >/dev/null || apt_install libclang-dev
fi

have_prebuilt() { compgen -G "$PREFIX/lib/librocksdb.*" >/dev/null; }

prebuilt_config() {
    cat <<TOML
[env]
ROCKSDB_LIB_DIR = "$PREFIX/lib"

[build]
rustflags = ["-C", "link-arg=-Wl,-rpath,$PREFIX/lib"]
TOML
}

if ! have_prebuilt && have micromamba; then
    say "Installing RocksDB $ROCKSDB_VERSION from conda-forge into $PREFIX"
    micromamba create --yes --quiet --prefix "$PREFIX" --override-channels --channel conda-forge \
        "rocksdb=$ROCKSDB_VERSION" >/dev/null || say "That failed, so the bundled source will be used"
fi

# Any change to this file makes Cargo rebuild everything, so one that exists is left alone.
if [ -e "$CONFIG" ]; then
    recorded=$(sed -n 's/^ROCKSDB_LIB_DIR = "\(.*\)"$/\1/p' "$CONFIG")
    if [ -n "$recorded" ]; then
        [[ -d $recorded && $recorded != "$CACHE"/rocksdb-* || $recorded == "$PREFIX/lib" && -d $recorded ]] ||
            fail "$CONFIG names a RocksDB that is gone or out of date ($recorded). Delete that file and try again"
        exit 0
    fi
elif have_prebuilt; then
    say "Recording the prebuilt RocksDB in $CONFIG"
    mkdir -p .cargo
    prebuilt_config >"$CONFIG"
    exit 0
fi

if ! compgen -G "${CARGO_TARGET_DIR:-target}/*/build/librocksdb-sys-*/out/librocksdb.a" >/dev/null; then
    say "RocksDB will be compiled from source, which takes about 17 minutes on two cores." \
        "With micromamba on the path and no $CONFIG, a prebuilt one is used instead."
fi
