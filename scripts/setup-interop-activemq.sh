#!/usr/bin/env bash
# ActiveMQ Classic, and the program that runs it for the tests, compiled with every warning as an error.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need javac default-jdk-headless
need mvn maven
say "Compiling proto-tests/connectors/activemq"
mvn --batch-mode --quiet --file proto-tests/connectors/activemq/pom.xml compile dependency:build-classpath
