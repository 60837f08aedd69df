"""The hooks under a real Slurm: a job id is not a run."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from rankwatch.store.history import History
from rankwatch.store.job_folder import append_entry
from rigs.entries import fault_at
from rigs.service import RANKWATCH, ROOT, wait_until
from rigs.slurm import NODES, USER, running_cluster


@pytest.fixture(scope="module")
def cluster():
    with running_cluster() as cluster:
        yield cluster
        wait_until(lambda: cluster.node_states() == ["idle", "idle"])  # no hook has drained one


@pytest.fixture(scope="module")
def program(cluster, habits):
    return f"{cluster.install(habits)} none"


def hosts_and_steps(ends):
    return sorted((end["host"], end["step"]) for end in ends)


def heard_events(cluster):
    """Gives a condition: that more events have arrived since."""

    def events():
        return sum(daemon.metric("rankwatch_events_total") for daemon in cluster.daemons.values())

    before = events()
    return lambda: events() > before + 20


def test_each_step_is_a_run_with_the_jobs_user_and_account(cluster, program):
    script = f"srun {program} 0.1; srun {program} 0.1; printenv LD_PRELOAD; srun printenv LD_PRELOAD"
    job = cluster.submit(script, "--nodes=2", "--account=chem", LD_PRELOAD="libm.so.6")
    assert cluster.output(job).split() == ["/opt/rankwatch/lib/librankwatch.so:libm.so.6"] * 3
    ends = cluster.ends(job, 4)
    assert hosts_and_steps(ends) == [("n1", "0"), ("n1", "1"), ("n2", "0"), ("n2", "1")]
    assert {end["run"] for end in ends} == {f"slurm-{job}.0.0", f"slurm-{job}.1.0"}
    assert {(end["uid"], end["user"], end["account"]) for end in ends} == {(USER.pw_uid, USER.pw_name, "chem")}


def test_each_task_of_an_array_is_a_job(cluster, program):
    array = cluster.submit(f"srun {program} 0.1; echo $SLURM_JOB_ID", "--array=1-2", "--output=slurm-%A.out")
    jobs = cluster.output(array).split()
    assert [[end["run"] for end in cluster.ends(job, 1)] for job in jobs] == [[f"slurm-{job}.0.0"] for job in jobs]
    assert len(set(jobs)) == 2


def test_the_parts_of_a_heterogeneous_job_are_one_job(cluster, program):
    # After such a step has ended, the srun of Slurm 22.05 now and then waits for ever in pmixp_abort_agent_stop.
    together = f"timeout --foreground -s KILL 40 srun {program} 0.1 : {program} 0.1"
    (script := cluster.home / "parts.sh").write_text(f"#!/bin/sh\n{together}; srun --het-group=1 {program} 0.1")
    job = cluster.run("sbatch", "--parsable", "--nodelist=n1", ":", "--nodelist=n2", script)
    assert cluster.output(job) == ""
    ends = sorted((end["host"], end["profile"]["ranks"]) for end in cluster.ends(job, 3))
    assert (ends, cluster.story(job)["unwatched"]) == ([("n1", 2), ("n2", 1), ("n2", 2)], [])
    assert cluster.story(int(job) + 1)["unwatched"] == []


@pytest.mark.alone
def test_a_process_of_the_batch_script_is_the_jobs_own(cluster, habits):
    def culprits():
        alerts = (alert for daemon in cluster.daemons.values() for alert in daemon.logged("fault"))
        return [alert["culprit"]["comm"] for alert in alerts if alert["culprit"]]

    hog = "sleep 1; taskset -c 0 sha256sum /dev/zero"
    job = cluster.submit(f"({hog}) & srun taskset -c 0 {cluster.install(habits)} none 200", "--nodes=1")
    wait_until(lambda: "sha256sum" in culprits())
    cluster.run("scancel", job)
    cluster.ends(job, 1)
    cluster.output(job)
    alerts = [alert for alert in cluster.story(job)["alerts"] if alert["culprit"]]
    assert {alert["cause"] for alert in alerts if alert["culprit"]["comm"] == "sha256sum"} == {"own_job"}


def test_mpirun_in_a_batch_script_is_one_run_of_all_its_ranks(cluster, program):
    job = cluster.submit(f"mpirun.openmpi --bind-to none -np 2 {program} 0.1", "--nodes=1", "--ntasks=2")
    assert cluster.output(job) == ""
    (end,) = cluster.ends(job, 1)
    assert (end["step"], end["profile"]["ranks_read"], end["finalized"]) == (None, 2, True)


def test_mpirun_reaches_the_jobs_other_node(cluster, program):
    job = cluster.submit(f"mpirun.openmpi --bind-to none {program} 0.1", "--nodes=2", "--ntasks-per-node=1")
    assert cluster.output(job) == ""
    parts = [(end["host"], end["profile"]["ranks_read"], end["profile"]["ranks"]) for end in cluster.ends(job, 2)]
    assert parts == [(node, 1, 2) for node in NODES]


def test_a_job_with_a_private_tmp_is_watched(cluster, program):
    private = "unshare --map-root-user --mount sh -c 'mount -t tmpfs tmpfs /tmp && exec ./habits none 0'"
    (end,) = cluster.ends(cluster.submit(private), 1)
    assert end["uid"] == USER.pw_uid


def test_a_requeued_job_is_two_runs(cluster, program):
    running = heard_events(cluster)
    job = cluster.submit(f'srun {program} $([ "$SLURM_RESTART_COUNT" ] && echo 0.1 || echo 200)', "--requeue")
    wait_until(running)
    cluster.run("scontrol", "requeue", job)
    wait_until(lambda: cluster.run("squeue", "--noheader", "--format=%T", "--jobs", job) == "PENDING")
    cluster.run("scontrol", "update", f"JobId={job}", "StartTime=now+2")  # Slurm would hold it for two minutes
    runs = {end["run"]: end["finalized"] for end in cluster.ends(job, 2)}
    assert runs == {f"slurm-{job}.0.0": False, f"slurm-{job}.0.1": True}


def test_jobs_that_are_left_alone_run_and_are_counted_on_each_node_by_reason(cluster):
    cases = {
        "switched_off": ("enabled = no", "--partition=batch"),
        "partition": ("partitions = batch", "--partition=debug"),
        "account": ("accounts = chem", "--account=physics"),
        "opted_out": ("", "--export=ALL,RANKWATCH_DISABLE=1"),
    }
    try:
        for settings, flag in cases.values():
            cluster.settings.write_text(settings)
            assert cluster.run("srun", "--nodes=2", flag, "sh", "-c", "echo ran$LD_PRELOAD") == "ran\nran"
    finally:
        cluster.settings.unlink()
    wait_until(lambda: all(cluster.unwatched(reason) == [1, 1] for reason in cases))


def test_a_job_without_mpi_is_counted_and_a_short_one_with_mpi_is_not(cluster, program):
    watched = cluster.submit(f"srun {program} 0", "--nodes=2")
    cluster.output(watched)
    serial = cluster.submit("true", "--nodes=2")
    story = wait_until(lambda: len((story := cluster.story(serial))["unwatched"]) == 2 and story)
    assert story["verdict"] == "not_watched"
    assert {part["host"]: part["reason"] for part in story["unwatched"]} == {"n1": "no_events", "n2": "no_tasks"}
    assert cluster.story(watched)["unwatched"] == []


@pytest.mark.parametrize("flag", ["--container={}/bundle", "--container-image={}/image"], ids=["oci", "pyxis"])
@pytest.mark.parametrize("inherited", [False, True], ids=["srun", "sbatch"])
def test_a_container_without_the_shim_runs_unharmed_and_the_reason_is_told(cluster, flag, inherited):
    report = "test -e /opt/rankwatch/lib || echo $SLURM_JOB_ID inside $LD_PRELOAD"
    step = ["srun", "--chdir=/", flag.format(cluster.folder), "/bin/sh", "-c", f"/bin/sh -c '{report}' 2>&1"]
    if inherited:
        output = cluster.output(cluster.submit(shlex.join(step), LD_PRELOAD="libm.so.6"))
    else:
        output = cluster.run(*step, LD_PRELOAD="libm.so.6")
    job, *words = output.split()
    assert words == ["inside", "libm.so.6"], output
    (part,) = wait_until(lambda: cluster.story(job)["unwatched"])
    assert part["reason"] == "container"


def test_a_job_that_hits_its_time_limit_still_ends_with_a_profile(cluster, program):
    running = heard_events(cluster)
    job = cluster.submit(f"srun {program} 200", "--time=1")
    wait_until(running)
    cluster.advance_controllers_clock(90)  # the least limit is a minute, and Slurm looks twice a minute
    assert re.search("CANCELLED AT .* DUE TO TIME LIMIT", cluster.output(job))
    (end,) = cluster.ends(job, 1)
    assert not end["finalized"]
    assert end["profile"]["calls"]["MPI_Barrier"]["count"] > 0


def test_run_watches_both_nodes_of_an_srun_by_itself(cluster, program):
    """As root, since the jobs' user may not read this checkout."""
    name = ["unshare", "--uts", "sh", "-c", 'hostname login; exec "$@" 2>&1', "sh"]
    said = cluster.run(
        *name, *RANKWATCH, "run", "--address", "127.0.0.1", "--", "srun", "--nodes=2", *program.split(), 0.1, root=True
    )
    assert re.search(r"watched habits: 2 ranks, .* on 2 nodes", said)


@pytest.mark.long
@pytest.mark.parametrize(("submitted", "flag"), [("NONE", "--quiet"), ("ALL", "--export=KEPT")])
def test_run_watches_an_srun_that_exports_little_and_the_tasks_get_no_more(cluster, program, submitted, flag):
    """The batch script's variables would break any Python, and a task has them only if it sets them itself."""
    (cluster.home / "module").mkdir(exist_ok=True)
    (cluster.home / "module/msgspec.py").write_text("raise ImportError")
    task = (
        'echo "got $KEPT$PRIVATE $(/usr/bin/printenv LD_PRELOAD | /bin/grep -c libm.so)."; '
        f"PYTHONPATH={cluster.home}/module PYTHONHOME=/nowhere OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp "
        f"OMPI_MCA_btl_tcp_if_include=lo exec {program} 0.1"
    )
    run = [*RANKWATCH, "run", "--address", "127.0.0.1", "--", "srun", flag, "/bin/sh", "-c", task]
    inside = f"hostname login; KEPT=kept PRIVATE=private LD_PRELOAD=libm.so.6 exec {shlex.join(run)}"
    script = f"PATH=/usr/bin:/bin; exec unshare --uts sh -c {shlex.quote(inside)}"
    job = cluster.run("sbatch", "--parsable", "--nodes=2", f"--export={submitted}", "--wrap", script, root=True)
    said = cluster.output(job)
    assert re.search(r"watched habits: 2 ranks, .* on 2 nodes", said), said
    assert re.findall(r"got (.*)\.", said) == ["kept 0" if "KEPT" in flag else " 0"] * 2


def test_a_jobs_summary_is_appended_to_its_output_as_its_owner(cluster, program, tmp_path):
    job = cluster.submit(f"srun {program} 0.3", "--nodes=2")
    cluster.ends(job, 2)
    cluster.output(job)
    (config := tmp_path / "rankwatch").write_text(
        f'#!/bin/sh\nexec {shlex.join(RANKWATCH)} "$@" --job-folder {cluster.folder}/shared'
    )
    config.chmod(0o755)
    epilog = {
        "SLURM_JOB_ID": job,
        "SLURM_JOB_UID": str(USER.pw_uid),
        "SLURM_JOB_GID": str(USER.pw_gid),
        "SLURM_NODELIST": "n[1-2]",
        "RANKWATCH_COMMAND": config,
    }
    for node in reversed(NODES):
        cluster.run(ROOT / "deploy/slurm/append-summary", root=True, SLURMD_NODENAME=node, **epilog)
    output = cluster.output(job)
    assert output.startswith(f"rankwatch: Job {job} of {USER.pw_name}: habits ")
    assert (output.count("core-seconds (") >= 1, output.count("on 2 nodes")) == (True, 1)
    (path := cluster.home / f"slurm-{job}.out").unlink()
    path.symlink_to(cluster.folder / "clock")  # which only root may write
    cluster.run(ROOT / "deploy/slurm/append-summary", root=True, SLURMD_NODENAME="n1", **epilog)
    assert "rankwatch" not in path.read_text()


@pytest.fixture
def summary_epilog(cluster, tmp_path):
    """Slurm's own Epilog runs append-summary. Gives the file that lists each call of scontrol."""
    epilog, folder = cluster.folder / "opt/rankwatch/slurm/epilog", tmp_path
    before = epilog.read_text()
    scripts = {
        folder / "rankwatch": 'echo "summary of $2"',
        folder / "scontrol": f'echo "$SLURM_JOB_ID $SLURMD_NODENAME" >>{folder}/calls; exec /usr/bin/scontrol "$@"',
        epilog: f"export RANKWATCH_COMMAND={folder}/rankwatch; exec /usr/bin/unshare --mount /bin/sh -c "
        f"'/bin/mount --bind {folder} /usr/local/bin; exec /opt/rankwatch/slurm/append-summary'",
    }
    wait_until(lambda: cluster.node_states() == ["idle", "idle"])
    for path, text in scripts.items():
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
    yield folder / "calls"
    epilog.write_text(before)


def test_each_summary_goes_to_its_own_jobs_output_after_one_call_of_scontrol(cluster, summary_epilog):
    script, tell = cluster.home / "parts.sh", 'echo "$SLURM_JOB_ID"'
    script.write_text(f"#!/bin/sh\n#SBATCH -w n2 -o own-0\n#SBATCH hetjob\n#SBATCH -w n1 -o own-1\n{tell}\n")
    (cluster.home / "own-1").touch()
    (cluster.home / "own-1").chmod(0o666)
    array = cluster.submit(tell, "--array=0-1", "--nodes=2")
    cluster.submit(tell, "--array=7-8", "--nodes=2", "--job-name=a b", "--output=own-%x-%A-%3a-%N-%u-%%j-%J")
    cluster.run("sbatch", script)
    wait_until(lambda: not cluster.run("squeue", "--noheader"))
    outputs = [path.read_text() for name in ("own-[0a]*", f"slurm-{array}_*") for path in cluster.home.glob(name)]
    jobs = [text.split()[0] for text in outputs]
    assert (len(jobs), outputs) == (5, [f"{job}\nrankwatch: summary of {job}\n" for job in jobs])
    assert (cluster.home / "own-1").read_text() == ""
    assert sorted(line.split()[0] for line in summary_epilog.read_text().splitlines()) == sorted(jobs)


def test_nodes_are_drained_up_to_the_cap_and_anothers_drain_is_left_alone(cluster, tmp_path):
    def drain(*flags):
        command = [*RANKWATCH, "nodes", "--drain", "--job-folder", tmp_path, "--state", tmp_path, *flags]
        cluster.run(*command, root=True)
        return cluster.run("sinfo", "--noheader", "--Node", "--partition=batch", "--format=%E").splitlines()

    def update(node, *changes):
        cluster.run("scontrol", "update", f"NodeName={node}", *changes, root=True)

    for job, (node, seconds) in enumerate([("n1", 90), ("n1", 90), ("n2", 9), ("n2", 9)]):
        append_entry(tmp_path, node, fault_at(node, job, seconds, uid=1000 + job))
    wait_until(lambda: cluster.node_states() == ["idle", "idle"])
    ours = "rankwatch: stolen_core in 2 jobs, 0.1 core-hours"
    assert drain("--dry-run") == ["none", "none"]
    assert drain() == drain() == [ours, "none"]
    update("n2", "State=DRAIN", "Reason=new fan")
    update("n1", "State=RESUME")
    assert drain("--max-drained", 2) == ["none", "new fan"]
    update("n2", "State=RESUME")


@pytest.mark.long
def test_health_checks_that_run_at_once_keep_to_the_cap_and_a_resumed_node_passes(cluster, tmp_path):
    def check(node):
        command = [*RANKWATCH, "nodes", "--check", "--drain", "--timeout", "60", "--config", tmp_path / f"{node}.toml"]
        return cluster.run("sh", "-c", '"$@" || :', "sh", *command, root=True, PATH=f"{tmp_path}:/usr/bin:/bin")

    # Neither drains before both have seen that there is room.
    (tmp_path / "scontrol").write_text(
        f"#!/bin/sh\ntouch {tmp_path}/ready-$2\n"
        f'until [ "$(ls {tmp_path} | grep -c ready-)" = 2 ]; do sleep 0.01; done\nexec /usr/bin/scontrol "$@"'
    )
    (tmp_path / "scontrol").chmod(0o755)
    for node in NODES:
        (tmp_path / node).mkdir()
        (tmp_path / f"{node}.toml").write_text(f'host = "{node}"\nstate = "{tmp_path / node}"')
        History(tmp_path / node).add([fault_at(node, uid, 90, uid=uid) for uid in (1, 2)], 90, 1e9)
    wait_until(lambda: cluster.node_states() == ["idle", "idle"])
    with ThreadPoolExecutor() as pool:
        said = list(pool.map(check, NODES))
    assert sorted(said) == ["", "rankwatch: stolen_core in 2 jobs of 2 users"]
    wait_until(lambda: cluster.node_states() == ["drained" if reason else "idle" for reason in said])
    assert [check(node) for node in NODES] == said
    drained = NODES[said.index(max(said))]
    cluster.run("scontrol", "update", f"NodeName={drained}", "State=RESUME", root=True)
    assert check(drained) == ""
