"""A program that the shim cannot watch runs as it would without the preload."""

import re
import runpy
import subprocess
from pathlib import Path

import pytest

from rigs.collector import SHIM
from rigs.service import ROOT

PROGRAMS = Path(__file__).parent / "programs"
UNHARMED = (7, "42\n" * 3, "")
# What Debian, Ubuntu, Fedora and Arch build their packages with, taken together. -O1 only saves time.
DISTRIBUTION_FLAGS = """-O1 -D_FORTIFY_SOURCE=2 -Wp,-U_FORTIFY_SOURCE,-D_FORTIFY_SOURCE=3 -D_FILE_OFFSET_BITS=64
    -D_TIME_BITS=64 -fstack-protector-strong -fstack-clash-protection -fexceptions -flto=auto
    -Wl,--as-needed,-z,relro,-z,now,-z,pack-relative-relocs"""


@pytest.fixture
def compiled(tmp_path):
    def compiled(compiler, source, *arguments):
        output = tmp_path / Path(source).stem
        subprocess.run([*compiler.split(), PROGRAMS / source, *arguments, "-pthread", "-o", output], check=True)
        return output

    return compiled


def outcome(*command, **environment):
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30)
    return done.returncode, done.stdout, done.stderr


def glibc_versions(shim):
    return set(re.findall(r"GLIBC_([\w.]+)", subprocess.check_output(["readelf", "--version-info", shim], text=True)))


@pytest.mark.parametrize(
    "compiler", ["musl-gcc", "musl-gcc -rdynamic", "musl-gcc -static", "cc -static", "cc -static-pie"]
)
def test_a_program_reaches_the_mpi_stubs_that_it_defines(compiled, compiler):
    program = compiled(compiler, "stub_user.c", PROGRAMS / "serial_stubs.c")
    assert outcome(program, LD_PRELOAD=SHIM) == outcome(program) == UNHARMED


@pytest.mark.parametrize("binding", [{}, {"LD_BIND_NOW": "1"}], ids=["lazy", "now"])
@pytest.mark.parametrize("source", ["serial_stubs.c", "open_mpi_lookalike.c"])
def test_a_musl_program_reaches_the_mpi_that_it_links(compiled, source, binding):
    program = compiled("musl-gcc", "stub_user.c", compiled("musl-gcc -shared -fPIC", source))
    assert outcome(program, LD_PRELOAD=SHIM, **binding) == outcome(program) == UNHARMED


def test_a_musl_program_reaches_the_stubs_of_its_plugin(compiled):
    command = compiled("musl-gcc", "host.c"), compiled("musl-gcc -shared -fPIC", "serial_stubs.c")
    assert outcome(*command, LD_PRELOAD=SHIM) == outcome(*command) == (0, "42\n", "")


def test_a_serial_musl_program_that_probes_for_mpi_stays_serial(compiled):
    assert outcome(compiled("musl-gcc", "weak_probe.c"), LD_PRELOAD=SHIM) == (0, "serial\n", "")


def test_under_musl_it_says_on_request_why_it_does_not_watch(compiled):
    command = compiled("musl-gcc", "host.c"), compiled("musl-gcc -shared -fPIC", "open_mpi_lookalike.c")
    assert "this libc is not glibc" in outcome(*command, LD_PRELOAD=SHIM, RANKWATCH_DEBUG="1")[2]


def test_a_32_bit_program_gets_one_line_from_the_loader_and_nothing_else(compiled):
    program = compiled("cc -m32", "stub_user.c", compiled("cc -m32 -shared -fPIC", "serial_stubs.c"))
    code, stdout, stderr = outcome(program, LD_PRELOAD=SHIM)
    assert (code, stdout, "") == outcome(program) == UNHARMED
    assert re.fullmatch(r"ERROR: ld\.so: .*wrong ELF class.*ignored\.\n", stderr)


def test_it_needs_no_symbol_version_newer_than_glibc_2_3():
    assert glibc_versions(SHIM) == {"2.2.5", "2.3.2"}


def test_a_distributions_flags_do_not_tie_it_to_one_libc(compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", DISTRIBUTION_FLAGS)
    build, shim = runpy.run_path(ROOT / "hatch_build.py"), tmp_path / "librankwatch.so"
    build["compile_c"](sorted((ROOT / "src/shim").glob("*.c")), shim, build["SHIM_FLAGS"])
    program = compiled("musl-gcc", "stub_user.c", compiled("musl-gcc -shared -fPIC", "serial_stubs.c"))
    assert outcome(program, LD_PRELOAD=shim) == UNHARMED
    assert glibc_versions(shim) == glibc_versions(SHIM)
