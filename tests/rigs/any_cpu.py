"""Lets the real PAPI count software events on a CPU that is newer than libpfm."""

import subprocess
from pathlib import Path


def build_libpfm(folder):
    """A libpfm.so.4 for LD_LIBRARY_PATH: any_cpu.c in front of the real one."""
    real = subprocess.check_output(["cc", "-print-file-name=libpfm.so.4"], text=True).strip()
    compile_library = ["cc", "-Wall", "-Werror", "-shared", "-fPIC", "-o"]
    # The two have one name, so ours has to need the real one by its path. The linker takes that from a soname.
    by_path, library = folder / "by-path.so", folder / "libpfm.so.4"
    subprocess.run([*compile_library, by_path, "-xc", "/dev/null", f"-Wl,-soname,{real}"], check=True)
    flags = [f"-Wl,-soname,{library.name}", "-Wl,--no-as-needed", by_path]
    subprocess.run([*compile_library, library, Path(__file__).with_suffix(".c"), *flags], check=True)
    return library
