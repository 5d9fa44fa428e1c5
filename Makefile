# Each target installs what it needs, and says so.

# The protocol tests mostly wait, so more of them run at once than there are cores.
JOBS ?= 8
PYTEST = .venv/bin/pytest proto-tests --quiet --numprocesses $(JOBS) --dist worksteal

.PHONY: run build test interop lint bench soak fuzz dist setup
.NOTPARALLEL:

## Starts the broker. ARGS go to `belfry serve`.
run: setup
	cargo run --release --locked --bin belfry -- serve --config config/belfry.toml $(ARGS)

build: setup
	cargo build --workspace --locked

## The Rust tests, then Python clients against the real binary. ARGS go to pytest.
test: build
	@scripts/setup-python.sh
	@scripts/setup-test.sh
	cargo test --workspace --locked --quiet
	$(PYTEST) -m "not interop" $(ARGS)

## Clients in other languages against the real binary. ARGS go to pytest.
interop: build
	@scripts/setup-python.sh
	@for script in scripts/setup-interop-*.sh; do bash $$script || exit; done
	$(PYTEST) -m interop $(ARGS)

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	@for script in scripts/lint-*.sh; do echo $$script; bash $$script || exit; done

## The workloads of docs/performance.md, on a release build. ARGS=--full gives its figures.
bench: setup
	@scripts/setup-python.sh
	.venv/bin/python benches/run.py $(ARGS)

## The long fault tests of docs/reliability.md, on a release build. ARGS go to pytest.
soak: setup
	@scripts/setup-python.sh
	cargo build --release --locked --bin belfry --bin belfry-load
	PROTO_TESTS_BINARY=$(or $(CARGO_TARGET_DIR),$(CURDIR)/target)/release/belfry \
		.venv/bin/pytest proto-tests/reliability/soak.py --quiet --capture no $(ARGS)

## The fuzz targets named in ARGS, or all of them, for FUZZ_SECONDS (600) each.
fuzz: setup
	scripts/fuzz.sh $(ARGS)

## A Debian package and a tarball, in target/dist.
dist: setup
	scripts/dist.sh

setup:
	@scripts/setup-build.sh
