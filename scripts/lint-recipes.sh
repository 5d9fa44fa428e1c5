#!/usr/bin/env bash
# Compiles the Java programs of docs/recipes.md, with every warning as an error.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/setup-interop-recipes.sh
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# Each block goes into a file that is named after its class.
awk -v folder="$work" '
    /^```java$/ { inside = 1; code = ""; next }
    inside && /^```$/ { inside = 0; printf "%s", code > (folder "/" class ".java") }
    inside && /^public class / { class = $3 }
    inside { code = code $0 "\n" }
' docs/recipes.md
javac -Xlint:all,-classfile,-path -Werror -proc:none -cp 'proto-tests/docs/java/target/dependency/*' -d "$work" "$work"/*.java
