import json
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from rankwatch.records.status import RunningJob
from rankwatch.summary.symbols import alert_item
from rankwatch.views.run_summary import live_alert_lines
from rankwatch.views.status import status_text
from rankwatch.wording.text import clock_time, describe, describe_end, json_text
from rigs.accounts import Launch, Step
from rigs.scenes import Scene


def test_an_alert_reads_as_one_sentence():
    (alert,) = Scene().run(1).hit([1], 1).run(1).closed
    assert describe(alert).endswith(
        " closed [info] core shared with a busy process on n1, job run: "
        "rank 1 lost 0.50 s of 1.00 s to hog (pid 900, uid 0)"
    )


def test_under_run_an_alert_has_no_jargon_and_is_told_again_as_going_on_now():
    (alert,) = Scene().run(1).hit([1], 1).run(1).closed
    graver = replace(alert, state="open", severity="page", end=None)
    words = "core shared with a busy process on n1: rank 1 lost 0.50 s so far to hog (pid 900, uid 0)"
    told = [live_alert_lines(graver, again)[0].partition(" ") for again in (False, True)]
    assert [rest for _, _, rest in told] == [f"alert: {words}", f"still going on: {words}"]
    assert told[1][0] != clock_time(alert.start)
    assert alert_item(graver)[0] == f"  From {clock_time(alert.start)}, {words}"


def test_the_loss_of_several_ranks_reads_as_their_sum():
    (alert,) = Scene().run(1).hit([1], 1).run(1).closed
    assert "ranks 0-3 lost 2.00 s between them in 1.00 s to hog" in describe(
        replace(alert, ranks=(0, 1, 2, 3), lost_seconds=2)
    )


def test_a_culprits_name_cannot_drive_the_terminal():
    (alert,) = Scene().run(1).hit([1], 1, comm="é\x1b[2J\n\u202e").run(1).closed
    assert r"to é\x1b[2J\n\u202e (pid" in describe(alert)


def test_a_fault_without_a_type_is_called_by_its_cause():
    (alert,) = Scene().run(1).hit([1], 1).run(1).closed
    assert " CPU quota reached on n1" in describe(replace(alert, type="unknown", cause="quota"))
    assert " lost time on n1" in describe(replace(alert, type="unknown"))


def test_a_memory_heavy_culprit_does_not_read_as_a_memory_error():
    (alert,) = Scene().run(1).hit([1], 1).run(1).closed
    assert " core shared with a memory-heavy process on n1" in describe(replace(alert, type="mem"))


def test_a_job_of_no_known_application_gets_no_code_unless_it_is_flagged():
    end = replace(Launch().run(1, lambda *_: Step(0.1)).end(), code="unclassified", score=-1.89)
    assert describe_end(end).endswith("MPI calls")
    assert describe_end(replace(end, code="lammps")).endswith("; its MPI calls look like lammps")
    assert describe_end(replace(end, flags=("unapproved",))).endswith("application, which is not allowed for it")


def test_status_counts_a_fault_that_still_goes_on():
    (alert,) = Scene().run(1).hit([1], 1).run(1).closed
    job = RunningJob(
        job_id="7", step=None, account=None, run=alert.run, uid=alert.uid, user="u", program="solver", ranks=2,
        ranks_here=2, seconds=9, faults=1, lost_seconds=1,
    )  # fmt: skip
    status = SimpleNamespace(
        host="n1", started=0, problems={}, jobs=[job], open_alerts=[alert], recent_alerts=[], recent_ends=[]
    )
    assert status_text(status).splitlines()[4].split()[-3:] == ["2", "1.50", "s"]


@given(st.text())
@example("é\x1b[2J\x7f\x9b\u202e\U0001f600\n")
def test_json_for_a_terminal_is_plain_ascii_and_reads_back_the_same(text):
    assert json_text({text: text}).isascii()
    assert json_text({text: text}).isprintable()
    assert json.loads(json_text({text: text}, indented=True)) == {text: text}
