#!/usr/bin/env bash
# Qpid JMS, Spring and JUnit, and the suite that uses them, compiled with every warning as an error.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need javac default-jdk-headless
need mvn maven
say "Compiling proto-tests/amqp10/jms"
mvn --batch-mode --quiet --file proto-tests/amqp10/jms/pom.xml test-compile dependency:build-classpath
