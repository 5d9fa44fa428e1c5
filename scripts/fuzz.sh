#!/usr/bin/env bash
# fuzz.sh [TARGET...]: runs these fuzz targets, or all, for FUZZ_SECONDS each.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

CARGO_FUZZ_VERSION=0.13.2
PATH=$PATH:$CACHE/bin

if ! have cargo-fuzz; then
    say "Installing cargo-fuzz $CARGO_FUZZ_VERSION into $CACHE/bin"
    cargo install --quiet --locked --debug --root "$CACHE" "cargo-fuzz@$CARGO_FUZZ_VERSION"
fi

if [[ $(rustup toolchain list 2>/dev/null) =~ (^|$'\n')(nightly[^[:space:]]*) ]]; then
    export RUSTUP_TOOLCHAIN=${BASH_REMATCH[2]}
    sanitizer=address
else
    sanitizer=none
fi
say "Fuzzing with $(rustc --version), sanitizer: $sanitizer"

# The release profile's link-time optimisation would be paid again for each target.
export CARGO_PROFILE_RELEASE_LTO=false

targets=("$@")
[ $# -gt 0 ] || mapfile -t targets < <(cargo fuzz list)
failed=()
for target in "${targets[@]}"; do
    # New inputs go to the first folder, and a later run starts from them.
    inputs=("fuzz/corpus/$target")
    mkdir -p "${inputs[0]}"
    [ ! -d "fuzz/seeds/$target" ] || inputs+=("fuzz/seeds/$target")
    cargo fuzz run --features libfuzzer-sys/link_libfuzzer --sanitizer "$sanitizer" --codegen-units 16 \
        "$target" "${inputs[@]}" -- \
        -max_total_time="${FUZZ_SECONDS:-600}" -max_len=4096 -timeout=20 -print_final_stats=1 ||
        failed+=("$target")
done
[ ${#failed[@]} = 0 ] || fail "these targets failed: ${failed[*]}. The inputs that did it are in fuzz/artifacts"
