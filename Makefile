# Each target first installs the Debian packages that it lacks; see docs/testing.md.

PYTHON ?= /usr/bin/python3
PYTEST = $(PYTHON) -m pytest $(PYTEST_FLAGS)
# pytest's status when PYTEST_FLAGS leave it no test.
OR_NONE = $(if $(PYTEST_FLAGS),|| [ $$? = 5 ])
# These do not depend on how soon a process runs, so two run at once.
PATIENT_TESTS = $(patsubst %,tests/test_%.py,bed bench choosing clients contract device \
	device_contract device_nics info install keys launch mixed mpi4py mpi_cancel order pingpong run \
	settings site_file starting stats yama)
PREPARE = tests/prepare.sh
C_SOURCES = $(shell find tests -name '*.c')
C_HEADERS = $(shell find tests -name '*.h')
SCRIPTS = .ci/run $(shell find tests packaging -name '*.sh')

# prepare.sh links a Rust toolchain here when the one on PATH is missing or too old.
CARGO = env PATH="$(CURDIR)/target/toolchain:$$PATH:$$HOME/.cargo/bin" cargo
# The manual and the tests say target/release, whatever the user's Cargo is set to.
export CARGO_TARGET_DIR = $(CURDIR)/target

.PHONY: all demo test test-long test-verbs soak bench lint clean

all:
	@$(PREPARE) build
	$(CARGO) build --release --locked
	@ln -f target/release/libplait_fi.so target/release/libplait-fi.so

demo: all
	@$(PREPARE) mpi
	@cd tests && $(PYTHON) -m demo

test: all
	@$(PREPARE) mpi test
	$(CARGO) test --workspace --locked
	$(PYTEST) --numprocesses 2 --dist loadfile $(PATIENT_TESTS) $(OR_NONE)
	$(PYTEST) tests $(addprefix --ignore=,$(PATIENT_TESTS) tests/test_verbs.py) $(OR_NONE)

test-long: all
	@$(PREPARE) mpi test
	$(PYTEST) tests --ignore tests/test_verbs.py -m long

test-verbs: all
	@$(PREPARE) mpi test verbs
	$(PYTEST) tests/test_verbs.py -m ''

soak: all
	@$(PREPARE) mpi
	cd tests && $(PYTHON) -m soak $(SOAK_FLAGS)

bench: all
	@$(PREPARE) mpi
	cd tests && $(PYTHON) -m bench $(BENCH_FLAGS)

lint:
	@$(PREPARE) build mpi lint
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	cd tests && ../target/linters/bin/ruff check .
	cd tests && ../target/linters/bin/ruff format --check .
	cd tests && ../target/linters/bin/mypy .
	clang-format --dry-run --Werror $(C_SOURCES) $(C_HEADERS)
	printf '%s\n' $(C_SOURCES) | xargs -P "$$(nproc)" -I {} \
		clang-tidy --quiet {} -- -std=gnu11 $$(pkg-config --cflags ompi-c)
	shellcheck $(SCRIPTS)

clean:
	rm -rf target

include packaging/install.mk
