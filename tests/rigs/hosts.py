"""Several hosts on one machine: each has its own network, name, IPC and /dev/shm. All share files and pids.

Their bridge is in a network namespace of its own, so nothing that they send can leave it.
"""

import os
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from rankwatch.boundary import STRICT
from rigs.mpi import ALLOW_ROOT
from rigs.service import RANKWATCH, wait_until

CPUS = sorted(os.sched_getaffinity(0))[:2]
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

_INIT = """
mount --bind hosts /etc/hosts
ip link add name switch type bridge
ip link set switch up
for number in $(seq $0); do
    unshare -nuim sh -ec "hostname h$number; mount -t tmpfs tmpfs /dev/shm
        echo \\$\\$ >h$number.pid; exec sleep infinity" &
    until [ -s h$number.pid ]; do sleep 0.01; done
    ip link add name port$number type veth peer name eth0 netns $(cat h$number.pid)
    ip link set port$number master switch up
    nsenter -n -t $(cat h$number.pid) sh -ec "
        ip link set lo up; ip address add 192.0.2.$number/24 dev eth0; ip link set eth0 up"
done
echo started
read -r end_of_input # comes even if the tests are killed
"""
# As ssh does, it passes on no variable. Each host has one core, and past the second they share.
_AGENT = """#!/bin/sh
while [ "${{1#-}}" != "$1" ]; do shift; done
host=$1; shift
cpu=$(( ${{host#h}} % 2 ? {0} : {1} ))
exec nsenter -n -u -i -m -t "$(cat {folder}/$host.pid)" \\
    env -i PATH={path} HOME={folder} taskset -c $cpu sh -c "$*"
"""


class Hosts:
    """They are h1, h2 and so on, and jobs start on h1."""

    def __init__(self, folder, holder, count):
        self.folder, self.names = folder, [f"h{number + 1}" for number in range(count)]
        spaces = f"/proc/{holder.pid}/ns"
        self.at_switch = ["nsenter", f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt", f"--net={spaces}/net"]

    def on(self, host):
        return [
            *self.at_switch,
            "nsenter",
            "-n",
            "-u",
            "-i",
            "-m",
            "-t",
            (self.folder / f"{host}.pid").read_text().strip(),
        ]

    def cpu_of(self, host):
        return CPUS[self.names.index(host) % 2]

    def shell(self, host, script):
        entering = self.on(host) if host else self.at_switch
        done = subprocess.run([*entering, "sh", "-ec", script], env={"PATH": PATH}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def mpirun(self, mpi, hosts, *program):
        """A host that is listed twice gets two ranks."""
        agent, listed = str(self.folder / "agent"), ",".join(hosts)
        if mpi.name == "mpich":
            flags = ["-launcher", "rsh", "-launcher-exec", agent, "-hosts", listed]
        else:
            settings = {"plm_rsh_agent": agent, "plm_rsh_no_tree_spawn": 1, "btl": "self,tcp", "pml": "ob1"}
            settings["mpi_yield_when_idle"] = int(len(hosts) > 2)
            flags = [word for name, value in settings.items() for word in ("--mca", name, str(value))]
            flags += ["-x", STRICT, "--bind-to", "none", "--host", listed]
        return ["taskset", "-c", str(CPUS[0]), f"mpirun.{mpi.name}", *flags, "-np", str(len(hosts)), *map(str, program)]

    def start(self, command, host="h1", **variables):
        """Its temporary files are where the other hosts cannot see them."""
        environment = {"PATH": PATH, "HOME": self.folder, "TMPDIR": "/dev/shm", "UCX_TLS": "tcp,self", STRICT: "1"}
        environment |= ALLOW_ROOT | variables
        command = [*self.on(host), "env", f"--chdir={self.folder}", *map(str, command)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=environment, **pipes)

    def watch(self, flags, command, **variables):
        return self.start([*RANKWATCH, "run", *flags, "--", *command], **variables)

    def processes(self, pattern):
        return self.shell(None, f"pgrep -r R,S,D,T -f {shlex.quote(f'[{pattern[0]}]{pattern[1:]}')} || true").split()

    @contextmanager
    def loss(self, host, percent):
        rule = f"iifname eth0 numgen random mod 1000 lt {round(10 * percent)} drop"
        self.shell(host, f"nft 'table inet loss {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}'")
        try:
            yield
        finally:
            self.shell(host, "nft delete table inet loss")

    @contextmanager
    def rate_limit(self, host, megabits):
        self.shell(host, f"tc qdisc add dev eth0 root tbf rate {megabits}mbit burst 16k latency 200ms")
        try:
            yield
        finally:
            self.shell(host, "tc qdisc del dev eth0 root")

    @contextmanager
    def delay(self, host, milliseconds):
        """In both directions. A wirefilter does it, for kernels without netem."""
        port, hub = f"port{host[1:]}", tempfile.mkdtemp(dir=self.folder)
        self.shell(
            None,
            f"""ip link add name side type bridge; ip link set side up
            for tap in near far; do ip tuntap add $tap mode tap; ip link set $tap up; done
            vde_switch --daemon --hub --tap near --sock {hub}/hub </dev/null >/dev/null 2>&1
            until [ -S {hub}/hub/ctl ]; do sleep 0.01; done
            setsid -f sh -c 'sleep 9999 | nice -n -20 wirefilter -v {hub}/hub:tap://far -d {milliseconds}' \
                </dev/null >/dev/null 2>&1
            renice -n -20 -p $(pgrep -x vde_switch)""",
        )
        wait_until(lambda: "NO-CARRIER" not in self.shell(None, "ip link show far"))
        self.shell(None, f"ip link set near master side; ip link set far master switch; ip link set {port} master side")
        try:
            yield
        finally:
            self.shell(
                None,
                f"""ip link set {port} master switch; pkill -x wirefilter; pkill -x vde_switch; pkill -xf 'sleep 9999'
                for link in near far side; do ip link del $link; done""",
            )


@contextmanager
def running_hosts(count):
    with tempfile.TemporaryDirectory(prefix="rw") as name:
        folder = Path(name)
        lines = [f"192.0.2.{number} h{number}" for number in range(1, count + 1)]
        (folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
        (folder / "agent").write_text(_AGENT.format(*CPUS, folder=folder, path=PATH))
        (folder / "agent").chmod(0o755)
        command = ["unshare", "-nmipf", "--mount-proc", "--kill-child", "sh", "-ec", _INIT, str(count)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, env={"PATH": PATH}, **pipes) as holder:
            try:
                assert holder.stdout.readline() == b"started\n"
                yield Hosts(folder, holder, count)
            finally:
                holder.kill()  # and with it everything in the namespace
