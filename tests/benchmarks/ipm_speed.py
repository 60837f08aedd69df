"""How fast, and in how much memory, large IPM logs are read.

Run it as `python tests/benchmarks/ipm_speed.py [MEGABYTES]`. It writes each log to the temporary folder, reads it in a
new process, and fails if a target is missed or a count is wrong.
"""

import gzip
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rankwatch.fingerprint.ipm.reading import read_log

TARGET_MB_PER_SECOND, TARGET_MIB = 50, 200
SENDS = 1000
CALLS = "Send Init Finalize Comm_rank Comm_size Irecv Wait Bcast Barrier Allreduce Isend Recv Waitall Reduce Gather"
CALLS += " Scatter Alltoall Alltoallv Allgather Allgatherv Sendrecv Test Testall Iprobe Probe Scan Comm_dup Comm_split"
CASES = {  # calls and hash entries in each task, and whether it is gzipped
    "terse, 10 calls a task": (10, 0, False),
    "terse, 28 calls a task": (28, 0, False),
    "full, 60,000 hash entries a task": (10, 60_000, False),
    "full, gzipped": (10, 60_000, True),
}
START = (
    '<task ipm_version="2.0.6" cookie="nocookie" mpi_rank="%d" mpi_size="%d" stamp_init="1700000000.356751" '
    'stamp_final="1700000100.047692" username="ada" allocationname="unknown" flags="0" pid="10856" >\n'
)


def body(calls, entries, chance):
    def number():
        return f"{chance.uniform(1, 99):.4e}"

    modules = f'<modules nmod="1">\n<module name="MPI" time="{number()}" ></module>\n</modules>\n'
    times = f'wtime="{number()}" utime="{number()}" stime="{number()}" mtime="{number()}"'
    funcs = "".join(
        f'<func name="MPI_{call}" count="{SENDS}" bytes="{number()}" > {number()} </func>\n'
        for call in CALLS.split()[:calls]
    )
    hents = "".join(
        f'<hent key="{chance.getrandbits(48):032X}" call="MPI_Send" bytes="{chance.randrange(9999)}" orank="{entry}" '
        f'region="0" callsite="0" count="1" tid="0" >{number()} {number()} {number()}</hent>\n'
        for entry in range(entries)
    )
    return (
        '<job nhosts="1" ntasks="2" start="1700000000" final="1700000100" cookie="nocookie" code="unknown" >7</job>\n'
        '<host mach_name="x86_64" mach_info="x86_64_Linux" >node01</host>\n'
        f'<perf {times} gflop="0.00000e+00" gbyte="{number()}" omp_num_threads="1"></perf>\n{modules}'
        '<switch bytes_tx="0.00000e+00" bytes_rx="0.00000e+00" ></switch>\n'
        f'<cmdline realpath="/opt/bin/solver" md5sum="{0:034}" >./solver -in a.in </cmdline>\n'
        f'<regions n="1" >\n<region label="ipm_noregion" nexits="1" {times} id="0">\n{modules}{funcs}'
        "</region>\n</regions>\n"
        + (f'<hash nlog="{entries}" nkey="{entries}" >\n{hents}</hash>\n' if entries else "")
        + '<internal rank="0" log_i="1700000100.047692" log_t="1.7000e+09" report_delta="-1.0000e+00" '
        'fname="./ada.1700000000.356751.ipm.xml" logrank="0" ></internal>\n</task>\n'
    ).encode()


def write(path, megabytes, calls, entries, gzipped):
    """Returns the number of ranks and of bytes of text."""
    chance = random.Random(0)
    bodies = [body(calls, entries, chance) for _ in range(1 if entries else 100)]
    ranks = 1 + megabytes * 10**6 // (len(START) + len(bodies[0]))
    pack = gzip.compress if gzipped else bytes  # members of a gzip file simply follow each other
    packed = [pack(text) for text in bodies]
    size = 0
    with path.open("wb") as file:
        file.write(pack(b'<?xml version="1.0" encoding="iso-8859-1"?>\n<ipm_job_profile>\n'))
        for rank in range(ranks):
            start = (START % (rank, ranks)).encode()
            file.write(pack(start) + packed[rank % len(bodies)])
            size += len(start) + len(bodies[rank % len(bodies)])
        file.write(pack(b"</ipm_job_profile>\n"))
    return ranks, size


def read(path):
    started = time.perf_counter()
    log = read_log(path)
    seconds = time.perf_counter() - started
    # ru_maxrss would include the parent's peak.
    peak_kib = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(seconds, int(peak_kib) / 1024, log.profile.calls["MPI_Send"].count)


def measure(name, megabytes, path):
    ranks, size = write(path, megabytes, *CASES[name])
    output = subprocess.check_output([sys.executable, __file__, "--read", path])
    seconds, peak_mib, sends = map(float, output.split())
    speed = size / 1e6 / seconds
    print(f"{name}: {size / 1e6:.0f} MB, {ranks} ranks, {speed:.0f} MB/s, peak {peak_mib:.0f} MiB", flush=True)
    return speed >= TARGET_MB_PER_SECOND and peak_mib < TARGET_MIB and sends == ranks * SENDS


if __name__ == "__main__":
    if sys.argv[1:2] == ["--read"]:
        read(Path(sys.argv[2]))
    else:
        with tempfile.TemporaryDirectory() as folder:
            met = [measure(name, int(sys.argv[1]) if sys.argv[1:] else 1000, Path(folder, "log")) for name in CASES]
        sys.exit(not all(met))
