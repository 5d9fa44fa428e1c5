#!/usr/bin/env bash
# Spring Boot and Camel, for the Java programs of docs/recipes.md.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

cd proto-tests/docs/java
need javac default-jdk-headless
cmp -s pom.xml target/pom.xml && exit 0

need mvn maven
say "Fetching Spring Boot and Camel"
rm -rf target
mvn --batch-mode --quiet org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
cp pom.xml target/
