"""Where a job's time went, on made-up jobs whose answers are known."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rankwatch.accounting.cost import is_jobs_own
from rankwatch.records.errors import RankwatchError
from rankwatch.summary.comparison import compare, comparison_text
from rankwatch.summary.verdict import percents
from rankwatch.summary.whole_job import summarise
from rankwatch.views.fleet.ledger import ledger_of
from rankwatch.views.run_summary import closing_lines
from rankwatch.views.summary.files import read_summary, summary_json
from rigs.answers import ended, hung, job, robbed, summary_of
from rigs.service import FIXTURES, rankwatch


def shares(summary):
    return {
        name: summary.core_seconds_of(name) / summary.core_seconds for name in {part.name for part in summary.parts}
    }


def test_a_healthy_job_gets_three_lines():
    ends, alerts = ended(job(0, 0).run(5))
    verdict, split, watched = closing_lines(summarise(ends, alerts), ends)
    assert verdict == "solver ran well, with no faults: 90% of its core time was computing."
    assert split == "Of 10.2 core-seconds (2 cores for 5.1 s): 90% computing, 10% communication."
    assert watched.startswith("watched solver: 2 ranks")


def test_the_efficiencies_follow_their_definitions_and_the_busiest_rank_is_named():
    summary = summary_of(job(0.7, 0.1, 0.7, 0.7).run(5))
    efficiency = summary.efficiency
    assert (efficiency.load_balance, efficiency.communication, efficiency.parallel) == pytest.approx(
        (0.35 / 0.8, 0.8, 0.35), abs=1e-3
    )
    assert shares(summary) == pytest.approx({"useful": 0.35, "imbalance": 0.45, "communication": 0.2}, abs=1e-3)
    assert summary.verdict.startswith("solver spent 45% of its core time waiting for rank 1")
    assert summary.parts[1].place == "the computation before MPI_Send at solver+0x0"


@pytest.mark.parametrize("ranks", [[1], [0, 1, 2, 3]], ids=["one victim", "all at once"])
def test_a_fault_costs_the_jobs_delay_and_not_the_sum_of_what_its_victims_lost(ranks):
    summary = summary_of(robbed(job(0, 0, 0, 0).run(5), ranks, 6).run(5))
    assert (summary.delay_seconds, summary.lost_core_hours * 3600) == pytest.approx((3, 12), rel=0.07)
    assert shares(summary)["imbalance"] < 0.02
    assert "lost about" in summary.verdict and "to hog (pid 900, uid 0) on n1" in summary.verdict


@pytest.mark.parametrize("seconds", [6, 9, 14])
def test_a_core_that_is_slow_for_the_whole_run_delays_it_by_all_that_it_lost(seconds):
    scene = job(0, 0.4)
    scene.ranks[0].core.gaps = 0.4
    assert summary_of(scene.run(seconds)).delay_seconds == pytest.approx(0.4 * 0.9 * seconds, rel=0.15)


def test_a_victim_that_had_time_to_spare_delays_nobody():
    scene = job(0, 0.6).run(5)
    scene.ranks[1].waiting = 0.3
    scene.hit([1], 6, 0.5).ranks[1].waiting = 0.6
    summary = summary_of(scene.run(5))
    assert summary.alerts[0].lost_seconds > 2.5
    assert summary.delay_seconds < 0.3
    in_history = [one.core_hours for one in ledger_of(summary.alerts, 0, math.inf) if not is_jobs_own(one.alert)]
    assert sum(in_history) == pytest.approx(summary.lost_core_hours, abs=1e-6)


@pytest.mark.parametrize(("calm", "hit"), [(0, 8), (60, 1)], ids=["all through", "briefly"])
def test_time_to_spare_is_seen_however_long_the_fault_is(calm, hit):
    scene = job(0, 0.6).run(calm)
    scene.ranks[1].waiting = 0.3
    scene.hit([1], hit, 0.5).ranks[1].waiting = 0.6
    summary = summary_of(scene.run(calm))
    assert summary.delay_seconds < 0.1 * hit < 0.25 * summary.alerts[0].lost_seconds


def test_a_hang_is_all_of_the_time_from_its_start():
    summary = hung()
    assert summary.verdict.startswith("solver hung for 12.")
    assert shares(summary)["fault"] == pytest.approx(0.75, abs=0.02)


def test_what_was_not_watched_is_never_called_free_of_faults():
    (end,), alerts = ended(job(0, 0).run(5))
    partly = summarise([replace(end, profile=replace(end.profile, ranks=4))], alerts)
    silent = job(0, 0).run(3)
    for rank in silent.ranks:
        rank.silent = True
    killed = summary_of(silent.run(3), finalized=False)
    assert (partly.unwatched, killed.unwatched) == (
        ["2 of 4 ranks"],
        ["3.0 s of each rank's time, from which no event came"],
    )
    assert (partly.finding, killed.finding) == ("unknown", "failed")
    assert "as far as it was watched" in partly.verdict and "no fault" not in killed.verdict


@settings(max_examples=15)
@given(
    st.lists(st.floats(0, 0.85), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(0, 3), st.floats(0.3, 2)), max_size=3),
)
def test_the_parts_add_up_and_none_is_negative(waiting, faults):
    scene = job(*waiting).run(1)
    for rank, seconds in faults:
        robbed(scene, [rank % len(waiting)], seconds).run(0.3)
    summary = summary_of(scene)
    assert sum(part.core_seconds for part in summary.parts) == pytest.approx(summary.core_seconds, abs=1e-4)
    assert min(part.core_seconds for part in summary.parts) >= 0
    assert sum(percents([part.share for part in summary.parts])) == 100


def slow_core():
    scene = job(0.3, 0.6)
    scene.ranks[0].waiting, scene.ranks[0].core.units = 0.0, 1.5
    scene.ranks[1].waiting = 0.3
    return scene.run(15)


def on_one_core():
    scene = job(0, 0)
    scene.ranks[1].cpu = 0
    return scene.run(15)


CHANGES = {
    "none": lambda: job(0, 0).run(10.5),
    "fault": lambda: robbed(job(0, 0).run(4), [1], 8).run(2),
    "slow_core": slow_core,
    "slow_link": lambda: job(0.3, 0.3).run(15),
    "more_work": lambda: job(0, 0).run(15),
    "imbalance": lambda: job(0, 0.6).run(15),
    "binding": on_one_core,
    "ranks": lambda: job(0).run(20),
}


@pytest.mark.parametrize("change", CHANGES)
def test_compare_names_the_change_whichever_run_comes_first(change):
    usual, changed = summary_of(job(0, 0).run(10)), summary_of(CHANGES[change]())
    forth, back = compare(usual, changed), compare(changed, usual)
    assert (forth.change, back.change) == (change, change)
    assert sum(part.second - part.first for part in forth.parts) == pytest.approx(
        changed.run_seconds - usual.run_seconds, abs=0.01
    )
    assert comparison_text(back).startswith("Nothing differs" if change == "none" else "B took")


@pytest.mark.parametrize("save", [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")])
def test_a_summary_is_read_as_it_was_written(tmp_path, save):
    summary = summary_of(robbed(job(0, 0).run(4), [1], 1))
    (tmp_path / "s.json").write_bytes(save(summary_json(summary)))
    assert read_summary(tmp_path / "s.json") == summary


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not a summary"), ('{"schema": 3}', "upgrade"), ("[" * 99_999, "not a summary")],
    ids=["empty", "newer", "deep"],
)
def test_what_is_no_summary_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(RankwatchError, match=cause):
        read_summary(tmp_path / "s.json")


def test_a_summary_of_format_1_opens_whole():
    summary = read_summary(FIXTURES / "summary-1.json")
    assert (summary.program, summary.ranks, len(summary.timeline.rows)) == ("empty_subdomain", 2, 2)
    assert summary.efficiency.load_balance == pytest.approx(0.525, abs=0.02)


def test_a_fault_is_named_even_if_the_other_run_was_as_slow_by_chance():
    calm, hit = summary_of(job(0, 0).run(10)), summary_of(robbed(job(0, 0).run(4), [0], 3).run(3))
    assert [compare(*pair).change for pair in ((calm, hit), (hit, calm), (hit, hit))] == ["fault", "fault", "none"]
    assert "But in A, the job lost time to hog" in compare(hit, calm).verdict


def test_a_core_that_a_ranks_own_thread_takes_is_a_change_of_binding():
    calm, hit = summary_of(job(0, 0).run(10)), summary_of(robbed(job(0, 0).run(4), [1], 8).run(2))
    alerts = [replace(one, culprit=replace(one.culprit, pid=one.pid)) if one.culprit else one for one in hit.alerts]
    assert compare(calm, replace(hit, alerts=alerts)).change == "binding"


def test_a_run_that_crashed_is_no_speed_up_and_another_program_is_pointed_out():
    whole, crashed = summary_of(job(0, 0.6).run(10)), summary_of(job(0, 0.6).run(3), finalized=False)
    assert crashed.verdict.startswith("solver did not reach MPI_Finalize after 3.0 s")
    assert compare(whole, crashed).change == "unfinished"
    assert compare(crashed, whole).verdict.startswith("A did not reach MPI_Finalize")
    assert compare(whole, replace(whole, program="other")).verdict.startswith("A ran solver, and B ran other. Nothing")


def test_a_fault_that_took_the_same_share_of_both_runs_is_not_the_change():
    usual, longer = (summary_of(job(0, 0).hit([0], seconds, 0.5)) for seconds in (10, 20))
    assert longer.delay_seconds - usual.delay_seconds > 4
    assert compare(usual, longer).change == "more_work"


def test_a_command_that_fails_is_not_blamed_on_the_shim():
    assert ["linked" in next(closing_lines(None, [], failed)) for failed in (False, True)] == [True, False]


@pytest.mark.parametrize(
    ("command", "flag"), [(["fingerprint", "identify"], "--profile"), (["report", "-o", "p.html"], "--report")]
)
def test_a_summary_given_to_another_command_is_met_with_the_flag_that_makes_its_file(tmp_path, command, flag):
    result = rankwatch(*command, FIXTURES / "summary-1.json", cwd=tmp_path)
    assert (result.returncode > 0, f"`run {flag}`" in result.stderr) == (True, True)
