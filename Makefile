# `make demo` and `make test` install what they need on Debian. Elsewhere, bring your own and add APT=no.
PYTHON ?= python3
APT ?= yes
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

DEMO_PACKAGES := gcc libc6-dev python3-venv openmpi-bin libopenmpi-dev
TEST_PACKAGES := $(DEMO_PACKAGES) binutils g++ gfortran git lammps libmpich-dev libpapi-dev mpich systemd

define install_packages
	@[ $(APT) != yes ] || [ "$$(dpkg-query -Wf '$${db:Status-Status}\n' $(1) 2>&1 | sort -u)" = installed ] || \
		{ $(SUDO) apt-get update -q && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy $(1); }
endef

.PHONY: demo test test-long lint native demo-packages test-packages

demo: .venv/for-demo
	$(BIN)/rankwatch demo

test: lint native
	$(BIN)/pytest -q

test-long: native
	$(BIN)/pytest -q -m long

lint: .venv/for-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

native: .venv/for-test
	CFLAGS=-Werror $(BIN)/python hatch_build.py

demo-packages:
	$(call install_packages,$(DEMO_PACKAGES))

test-packages:
	$(call install_packages,$(TEST_PACKAGES))

.venv/for-demo: pyproject.toml $(wildcard src/shim/* src/injector/*) | demo-packages
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	@touch $@

.venv/for-test: pyproject.toml | test-packages
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[test]'
	@touch $@
