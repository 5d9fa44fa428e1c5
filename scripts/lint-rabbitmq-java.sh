#!/usr/bin/env bash
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/setup-interop-rabbitmq-java.sh
cd proto-tests/amqp091/java
javac -Xlint:all -Werror -cp 'target/dependency/*' -d target/classes Cases.java
