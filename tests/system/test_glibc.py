"""The native files ask nothing of glibc that RHEL 8's lacks. `make wheel` checks its own build with auditwheel."""

import re
import subprocess

import pytest

from rankwatch.launch.native import SHIM, native_path

RHEL_8 = (2, 28)
# Before 2.33 the linker copied these into each program, so an old glibc has them for all but the shim.
LINKED_IN = {"stat", "fstat", "lstat", "fstatat"}


def symbols(path, *flags):
    """Each as its name and glibc version, which is () if it has none."""
    listing = subprocess.check_output(["nm", "--dynamic", *flags, path], text=True)
    found = re.findall(r"^.{16} [A-Zi] (\w+)(?:@+GLIBC_([\d.]+))?$", listing, re.MULTILINE)
    return [(name, tuple(map(int, re.findall(r"\d+", version)))) for name, version in found]


@pytest.fixture(scope="module")
def in_rhel_8():
    """glibc keeps every version that a symbol has had, so this one tells what an older one had."""
    names = "libc.so.6", "libm.so.6", "ld-linux-x86-64.so.2"
    paths = [subprocess.getoutput(f"cc -print-file-name={name}") for name in names]
    return {name for path in paths for name, version in symbols(path, "--defined-only") if version <= RHEL_8}


def lacking(path, in_rhel_8):
    """auditwheel would miss a symbol that is asked for without a version, as the shim asks for some."""
    return {name for name, version in symbols(path, "--undefined-only") if name not in in_rhel_8 or version > RHEL_8}


def test_the_shim_loads_on_rhel_8_as_it_is_built(in_rhel_8):
    assert lacking(native_path(SHIM), in_rhel_8) == set()


def test_the_other_files_call_only_what_rhel_8_has(in_rhel_8):
    files = list(native_path(SHIM).parent.glob("*rankwatch-*"))
    needed = {name for file in files for name, _ in symbols(file, "--undefined-only")}
    own = {name for file in files for name, _ in symbols(file, "--defined-only")}
    assert "timer_create" in needed
    assert needed - own - in_rhel_8 - LINKED_IN == set()


def test_a_newer_function_or_version_is_noticed(in_rhel_8, tmp_path):
    source = """__asm__(".symver gettid,gettid@");
        int gettid(void), getpid(void), dlclose(void *);
        int f(void) { return gettid() + getpid() + dlclose(0); }"""
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "new.so"], input=source, text=True, check=True)
    assert lacking(tmp_path / "new.so", in_rhel_8) == {"gettid", "dlclose"}
