# `make demo` and `make test` install what they need on Debian. Elsewhere, bring your own and add APT=no.
PYTHON ?= python3
APT ?= yes
BIN := .venv/bin
# uv compiles no bytecode, so Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

DEMO_PACKAGES := gcc libc6-dev python3-venv libdw1 openmpi-bin libopenmpi-dev
# Each of these packages has a service of the same name. The tests run copies of their own.
SERVICES := munge prometheus prometheus-alertmanager slurmctld slurmd
TEST_PACKAGES := $(DEMO_PACKAGES) $(SERVICES) binutils faketime g++ gfortran git iproute2 lammps libmpich-dev \
	libpapi-dev libpfm4-dev mpich procps slurm-client systemd
TEST_PACKAGES += busybox gcc-multilib libslurm-dev lua5.4 musl-tools tmux
PACKAGING_PACKAGES := gcc libc6-dev python3-venv
# The cross compiler displaces gcc-multilib, which the next `make test` brings back.
LONG_TEST_PACKAGES := chromium environment-modules gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user rpm
LONG_TEST_PACKAGES += libfuse3-3 nginx

# Debian starts a service when it is installed, and at every boot. So, for this one run of apt, the two programs that
# would start it do nothing; and afterwards the services that came with this run are disabled.
define install_packages
	@[ $(APT) = yes ] || exit 0; \
	lacking() { for name; do dpkg-query -Wf '$${db:Status-Status}\n' $$name 2>&1 | grep -qx installed || echo $$name; done; }; \
	packages=$$(lacking $(1)); services=$$(lacking $(filter $(SERVICES) nginx,$(1))); \
	[ -n "$$packages" ] || exit 0; \
	stubs=$$(mktemp -d) || exit; \
	trap 'rm -r $$stubs; for name in $$services; do [ ! -x /etc/init.d/$$name ] || $(SUDO) update-rc.d $$name disable; done' EXIT; \
	trap 'exit 1' HUP INT TERM; \
	ln -s /bin/true $$stubs/invoke-rc.d && ln -s /bin/true $$stubs/deb-systemd-invoke && \
	$(SUDO) apt-get update -q && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
		-o DPkg::Path=$$stubs:/usr/sbin:/usr/bin:/sbin:/bin $$packages
endef

.PHONY: demo test test-measuring test-alone test-computing test-others test-slurm test-long benchmark lint native
.PHONY: demo-packages test-packages long-test-packages
.PHONY: long-others long-measuring long-alone long-computing long-quiet long-shim
.PHONY: wheel rpm deb module packaging-packages rpm-packages

demo: .venv/for-demo
	$(BIN)/rankwatch demo

# Work that waits is overlapped with work that computes. One group of tests that fails does not stop the others.
test:
	$(MAKE) --jobs=3 --output-sync=target test-packages native lint
	$(MAKE) --keep-going --jobs=1 test-measuring test-others test-slurm

test-measuring:
	$(MAKE) --keep-going --jobs=2 --output-sync=target test-alone test-computing

# These never wait for a deadline, so they can live on the CPU time that the tests marked `alone` leave.
COMPUTING := $(addprefix tests/,lab/training detect judge advice fingerprint records views/summary \
	cli/test_files.py cli/test_fingerprint.py fuzz/test_engine.py shim/test_layers.py shim/test_libcs.py \
	store/test_history.py views/test_fleet.py views/test_report.py)
SIDE_BY_SIDE := $(BIN)/pytest -q -m 'not alone and not long' --dist=loadfile

test-alone:
	$(BIN)/pytest -q -m 'alone and not long'

test-computing:
	chrt --idle 0 $(SIDE_BY_SIDE) -n 2 --no-loadscope-reorder --timeout=600 $(COMPUTING)

test-others:
	$(SIDE_BY_SIDE) -n 4 $(addprefix --ignore=,$(COMPUTING) $(SLURM))

# A daemon accounts for every Slurm job that it can see, so other tests' daemons would count these tests' jobs.
SLURM := $(addprefix tests/system/,test_slurm.py test_endings_under_slurm.py test_every_slurm_job.py)
SLURM += tests/sources/test_tasks.py

test-slurm:
	$(SIDE_BY_SIDE) $(SLURM)

# The share of their full length for which the soak tests run: the fuzzers, the generated programs and the repeated demo.
export SOAK ?= 1
LONG := $(BIN)/pytest -q -m long --durations=10 --failures-at-once
# These measure, look for their own fault's culprit, or run a Slurm.
LONG_ALONE := $(addprefix tests/,advice cli deploy lab/campaign sampling sources) $(filter tests/system/%,$(SLURM)) \
	$(addprefix tests/system/test_,$(addsuffix .py,accidents account accounts_across_hosts answers everything_at_once \
	hardships install operation run running_summary))
# Even work at idle priority can raise or hide an alert in these.
LONG_QUIET := tests/system/test_packages.py tests/system/test_slow_ranks.py
LONG_COMPUTING := $(addprefix tests/,detect judge lab/training store)
LONG_SHIM := tests/shim tests/system/test_opteron.py

# One part that fails does not stop the others.
test-long: native long-test-packages
	$(MAKE) --keep-going --jobs=1 long-others long-measuring long-quiet long-shim

long-others:
	$(LONG) -n 4 --dist=loadfile $(addprefix --ignore=,$(LONG_ALONE) $(LONG_COMPUTING) $(LONG_QUIET) $(LONG_SHIM))

long-measuring:
	$(MAKE) --keep-going --jobs=2 long-alone long-computing

long-alone:
	$(LONG) $(LONG_ALONE)

long-computing:
	chrt --idle 0 $(LONG) -n 2 --dist=loadfile --no-loadscope-reorder --timeout=3000 $(LONG_COMPUTING)

long-quiet:
	$(LONG) $(LONG_QUIET)

long-shim:
	$(LONG) -n 3 --dist=loadgroup $(LONG_SHIM)

benchmark: native test-packages
	$(BIN)/pip install -q -e '.[benchmark]'
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ARGS)

lint: .venv/for-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mkdocs build --strict

native: .venv/for-test
	CFLAGS=-Werror $(BIN)/python hatch_build.py
	$(BIN)/python -m compileall -q src/rankwatch
	$(BIN)/python -m rankwatch.precompile

# The packages; docs/operators/install.md tells of these settings.
NODE_PYTHON = /usr/bin/python3.11
RELEASE = 1
BUILD = build
DIST = dist
APPS = $(DIST)/apps
PACK = NODE_PYTHON='$(NODE_PYTHON)' RELEASE='$(RELEASE)' BUILD='$(BUILD)' DIST='$(DIST)' APPS='$(APPS)' deploy/packaging/build
# With the folders, so that a deleted file counts as a change.
PACKED = pyproject.toml hatch_build.py README.md $(wildcard models/*.rwm) \
	$(shell find src deploy systemd -name __pycache__ -prune -o -print)

wheel: $(DIST)/wheels/.made

rpm deb module: $(BUILD)/tree.made
	$(PACK) $@

rpm: rpm-packages

$(BUILD)/tree.made: $(DIST)/wheels/.made
	@rm -f $@
	$(PACK) tree
	@touch $@

$(DIST)/wheels/.made: $(BUILD)/tools/.for-$(subst /,-,$(NODE_PYTHON)) $(PACKED)
	$(PACK) wheels
	@touch $@

$(BUILD)/tools/.for-$(subst /,-,$(NODE_PYTHON)): deploy/packaging/requirements.txt | packaging-packages
	$(PACK) tools
	@touch $@

packaging-packages:
	$(call install_packages,$(PACKAGING_PACKAGES))

rpm-packages: packaging-packages
	$(call install_packages,rpm)

demo-packages:
	$(call install_packages,$(DEMO_PACKAGES))

test-packages: packaging-packages
	$(call install_packages,$(TEST_PACKAGES))

long-test-packages: test-packages
	$(call install_packages,$(LONG_TEST_PACKAGES))

.venv/for-demo: pyproject.toml $(wildcard src/shim/* src/injector/*) | demo-packages
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	@touch $@

.venv/for-test: pyproject.toml | packaging-packages
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[test]'
	@touch $@
