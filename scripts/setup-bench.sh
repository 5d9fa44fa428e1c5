#!/usr/bin/env bash
# setup-bench.sh NAME FOLDER: fills FOLDER with the jars that benches/jvm/NAME/pom.xml lists, and the classes beside it.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

source=benches/jvm/$1
folder=$2
diff --recursive "$source" "$folder/source" >/dev/null 2>&1 && exit 0

need javac default-jdk-headless
need mvn maven
say "Fetching what $source/pom.xml lists into $folder"
rm -rf "${folder:?}"/{lib,classes,source}
mvn --batch-mode --quiet --file "$source/pom.xml" -DincludeScope=runtime -DoutputDirectory="$folder/lib" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
for archive in "$folder"/lib/*.tar.gz; do
    [ ! -e "$archive" ] || tar --extract --file "$archive" --directory "$folder" --strip-components 1
done
for program in "$source"/*.java; do
    [ ! -e "$program" ] || javac -Xlint:all,-classfile,-path -Werror -cp "$folder/lib/*" -d "$folder/classes" "$program"
done
cp --recursive "$source" "$folder/source"
