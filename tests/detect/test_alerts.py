"""One alert a fault, and none without one."""

import pytest
from msgspec.structs import replace

from rankwatch.records.alert import Culprit
from rankwatch.records.inputs import ROAMING, Exited, Scan, Stop
from rankwatch.sources.scanner import without_own_culprits
from rankwatch.wording.explanation import explain
from rankwatch.wording.text import describe
from rigs.scenes import LAUNCHER, FakeRank, Scene, period, suspect

either_sense = pytest.mark.parametrize("proc", [True, False], ids=["both senses", "events alone"])


@either_sense
def test_a_fault_opens_once_and_closes_once(proc):
    opened, closed = Scene(proc=proc).run(4).hit([1], 1).run(1).alerts
    assert (opened.state, opened.end, opened.id) == ("open", None, closed.id)
    assert (closed.state, closed.rank, closed.ranks, closed.pid, closed.cpu) == ("closed", 1, [1], 101, 1)
    assert period(closed) == (4, 5)
    assert closed.lost_seconds == pytest.approx(0.5)
    assert (closed.cause, closed.culprit) == (("external", Culprit(900, 901, "hog", 0)) if proc else ("unknown", None))


def test_samples_alone_find_a_fault_in_a_rank_that_makes_no_calls():
    scene = Scene().run(0.1)
    scene.ranks[0].silent = True
    (alert,) = scene.run(1).hit([0], 1).run(1).closed
    assert (alert.rank, period(alert)) == (0, (1.1, 2.1))


def test_a_starved_rank_alerts_before_the_kernel_books_its_wait():
    scene = Scene(suspects=[suspect(900, 1, 0.1)]).run(1)
    scene.ranks[1].starved = True
    assert [alert.state for alert in scene.run(1).alerts] == ["open"]
    scene.ranks[1].starved = False
    scene.ranks[1].wait_ns += 10**9
    assert [alert.lost_seconds for alert in scene.run(1).closed] == [pytest.approx(1)]


@either_sense
@pytest.mark.parametrize("habit", ["waiting", "asleep"])
def test_a_rank_that_waits_for_a_victim_on_another_node_is_not_named(proc, habit):
    scene = Scene([FakeRank(0, 100, 0)], proc).run(4)
    setattr(scene.ranks[0], habit, 0.8)
    assert scene.run(3).alerts == []


@either_sense
def test_a_brief_wake_up_twice_a_second_never_adds_up_to_a_fault(proc):
    scene = Scene(proc=proc).run(4)
    for _ in range(40):
        scene.hit([0], 0.1, share=0.25).run(0.4)
    assert scene.alerts == []


@either_sense
def test_brief_wake_ups_neither_stretch_nor_join_faults(proc):
    scene = Scene(proc=proc).run(4)
    for _ in range(2):
        for _ in range(3):
            scene.hit([0], 0.1, share=0.2, pid=800).run(0.4)
        scene.hit([0], 1).run(0.4)
    assert [period(alert) for alert in scene.run(1).closed] == [(5.5, 6.5), (8.4, 9.4)]


@pytest.mark.parametrize(("gap", "intervals"), [(0.4, [(1, 3.4)]), (0.7, [(1, 2), (2.7, 3.7)])])
def test_bursts_further_apart_than_tau_are_two_faults(gap, intervals):
    scene = Scene().run(1).hit([0], 1).run(gap).hit([0], 1).run(1)
    assert [period(alert) for alert in scene.closed] == intervals


def test_a_core_is_scanned_between_the_bursts_of_a_fault_and_not_after_it():
    scene = Scene().run(1).hit([1], 0.3).run(0.2)
    assert scene.engine.wants().contended_cpus == {1}
    assert scene.run(1).engine.wants().contended_cpus == set()


def test_one_culprit_on_two_ranks_is_one_alert():
    opened, closed = Scene().run(1).hit([0, 1], 1).run(1).alerts
    assert opened.ranks == closed.ranks == [0, 1]
    assert (closed.rank, closed.pid, closed.cpu, closed.lost_seconds) == (None, None, None, pytest.approx(1))


def test_a_culprit_that_moves_to_another_core_stays_one_alert():
    (alert,) = Scene().run(1).hit([0], 1).run(0.3).hit([1], 1).run(1).closed
    assert (alert.ranks, period(alert)) == ([0, 1], (1, 3.3))


def test_two_culprits_at_once_are_two_alerts():
    scene = Scene(suspects=[suspect(800, 0, 0.05)]).run(1)
    scene.ranks[0].lost = 0.5
    scene.hit([1], 1).feed(Stop())
    assert sorted((alert.rank, alert.culprit.pid) for alert in scene.closed) == [(0, 800), (1, 900)]


@either_sense
def test_a_lasting_fault_is_not_learnt_as_normal(proc):
    (alert,) = Scene(proc=proc).run(4).hit([1], 120).run(1).closed
    assert period(alert) == (4, 124)


def test_an_outside_process_pages_once_it_has_cost_enough():
    scene = Scene(settings={"page_lost_seconds": 1}).run(1).hit([1], 3).run(1)
    assert [(a.state, a.severity) for a in scene.alerts] == [("open", "info"), ("open", "page"), ("closed", "page")]


def test_a_process_of_the_jobs_own_user_is_named_but_wakes_nobody():
    (alert,) = Scene(settings={"page_lost_seconds": 1}).run(1).hit([1], 3, uid=1000).run(1).closed
    assert (alert.cause, alert.culprit.uid, alert.severity) == ("external", 1000, "info")


@pytest.mark.parametrize("traits", [{"pid": 101}, {"pid": LAUNCHER}, {"ancestors": [70, 101]}], ids=str)
def test_the_jobs_own_work_is_reported_once_and_never_pages(traits):
    scene = Scene().run(1).hit([1], 20, **traits).run(1).hit([1], 1, **traits).run(1)
    assert [(alert.cause, alert.severity) for alert in scene.closed] == [("own_job", "info")]


@pytest.mark.parametrize(("asleep", "causes"), [(0.3, ["io"]), (0, ["external"] * 2)])
def test_a_kernel_thread_is_an_outside_culprit_unless_it_serves_the_ranks_io(asleep, causes):
    scene = Scene().run(1)
    scene.ranks[1].asleep = asleep
    scene.hit([1], 1, kernel=True).run(1).hit([1], 1, pid=800, kernel=True).run(1)
    assert [alert.cause for alert in scene.closed] == causes


@either_sense
def test_ranks_that_share_a_core_by_design_raise_nothing(proc):
    ranks = [FakeRank(0, 100, 0, lost=0.5), FakeRank(1, 101, 0, lost=0.5)]
    assert Scene(ranks, proc).run(10).alerts == []


def test_an_outside_process_shows_on_top_of_ranks_that_share_a_core():
    scene = Scene([FakeRank(0, 100, 0, lost=0.5), FakeRank(1, 101, 0, lost=0.5)]).run(4)
    (alert,) = scene.hit([0, 1], 1, share=1 / 6).run(1).closed
    assert (alert.ranks, alert.cpu, alert.cause, period(alert)) == ([0, 1], 0, "external", (4, 5))


@either_sense
def test_the_daemons_own_time_is_no_fault(proc):
    scene = Scene(proc=proc).run(4)
    scene.daemon_share = scene.ranks[0].lost = 0.4
    assert scene.run(3).alerts == []


@either_sense
def test_a_busy_daemon_hides_no_fault_on_another_core(proc):
    scene = Scene(proc=proc, daemon_share=0.9, daemon_cpu=0).run(4)
    (alert,) = scene.hit([1], 1, share=0.4).run(1).closed
    assert (alert.rank, alert.lost_seconds) == (1, pytest.approx(0.4))


def test_a_fault_shows_on_top_of_the_daemons_own_time():
    scene = Scene(daemon_share=0.2).run(1)
    scene.ranks[0].lost = 0.2
    (alert,) = scene.hit([0], 1, share=0.4).run(1).closed
    assert alert.lost_seconds == pytest.approx(0.4)


def test_an_open_alert_still_closes_after_the_least_loss_has_been_raised():
    scene = Scene().run(1).hit([1], 0.5)
    scene.engine.reconfigure(replace(scene.engine.settings, min_lost_seconds=60, max_gap_seconds=10))
    assert [alert.state for alert in scene.run(5).alerts] == ["open", "closed"]


@pytest.mark.parametrize(("pid", "ancestors", "alerts"), [(70, [], 0), (900, [70, 60], 0), (900, [60], 1)])
def test_our_own_sampler_and_its_py_spy_are_never_culprits(pid, ancestors, alerts):
    (marked,) = without_own_culprits(Scan(0, 1, [], [suspect(pid, 1, 0.05, ancestors=ancestors)]), [70]).suspects
    assert len(Scene().run(1).hit([1], 1, pid=pid, kin=marked.kin).run(1).closed) == alerts


@pytest.mark.parametrize(("resident_bytes", "kind"), [(1 << 20, "cpu"), (1 << 30, "unknown")])
def test_a_large_culprit_whose_working_set_is_hidden_is_not_called_cpu(resident_bytes, kind):
    (alert,) = Scene().run(1).hit([1], 1, resident_bytes=resident_bytes).run(1).closed
    assert alert.type == kind


def test_time_that_no_task_on_the_node_took_is_no_fault():
    scene = Scene(unused_share=0.5).run(4)
    scene.ranks[0].lost = 0.5
    assert scene.run(3).alerts == []


def test_a_step_of_the_wall_clock_does_not_bend_an_interval():
    scene = Scene().run(1).hit([1], 1)
    scene.clock_step = -3600
    assert [period(alert) for alert in scene.hit([1], 1).run(1).closed] == [(1, 3)]


@pytest.mark.parametrize("ending", [Exited(101), Stop()], ids=["rank dies", "daemon stops"])
def test_an_open_alert_closes_when_the_watching_ends(ending):
    scene = Scene().run(1).hit([1], 1)
    assert len(scene.engine.open_alerts()) == 1
    scene.ranks.pop()
    scene.feed(ending)
    assert [period(alert) for alert in scene.run(0.1).closed] == [(1, 2)]
    assert scene.engine.open_alerts() == []


@either_sense
def test_a_task_that_takes_an_eighth_of_a_core_is_no_fault(proc):
    assert Scene(proc=proc).run(4).hit([1], 10, share=0.125).run(1).alerts == []


def test_unpinned_ranks_that_an_outside_process_drives_together_are_its_victims():
    scene = Scene([FakeRank(rank, 100 + rank, rank, flags=ROAMING) for rank in range(2)]).run(2)
    scene.suspects.append(suspect(900, 1, 0.1))
    for rank in scene.ranks:
        rank.cpu, rank.lost = 0, 0.5
    assert [(alert.ranks, alert.culprit.pid) for alert in scene.run(1).alerts] == [([0, 1], 900)]


def test_unpinned_ranks_that_only_the_scheduler_has_put_together_are_no_fault():
    ranks = [FakeRank(rank, 100 + rank, 0, lost=0.5, flags=ROAMING) for rank in range(2)]
    assert Scene(ranks, suspects=[suspect(pid, 0, 0.05) for pid in (100, 101)]).run(3).alerts == []


def test_an_alert_waits_for_its_culprit_to_be_measured_but_not_for_long():
    scene = Scene().run(1).hit([1], 0.6, measuring=True)
    assert scene.alerts == []
    assert len(scene.hit([1], 0.2, measuring=True).alerts) == 1


def test_a_loss_that_only_a_late_batch_shows_is_not_missed():
    class Late(FakeRank):
        held = None

        def send(self, start):
            fresh = super().send(start)
            late, self.held = self.held or fresh, fresh
            return late

        def sample(self):
            self.run_ns += 10**8
            return self.pid, self.pid, self.cpu, 0, self.run_ns, 0

    (alert,) = Scene([Late(0, 100, 0)]).run(4).hit([0], 1).run(1).closed
    assert (period(alert), alert.lost_seconds) == ((4, 5), pytest.approx(0.5))


@pytest.mark.parametrize("name", ["backup-agent", "nightly", "nightly.service"])
def test_a_culprit_is_known_and_ignored_by_its_parents_and_its_service(name):
    origin = {"comm": "gzip", "parents": ["sh", "backup-agent"], "cgroup": "/system.slice/nightly.service"}
    scenes = [Scene(settings={"ignored_names": names, "page_lost_seconds": 0.5}) for names in ((), (name,))]
    plain, ignored = (scene.run(1).hit([1], 2, **origin).run(2).closed[0] for scene in scenes)
    assert (plain.severity, plain.culprit.service, plain.culprit.ignored) == ("page", "nightly.service", False)
    assert "started by sh, under backup-agent and is in the service nightly.service. Stop" in explain(plain, str)
    assert (ignored.severity, "ignored)" in describe(ignored), "Stop" in explain(ignored, str)) == ("info", True, False)
