import re

import pytest
from msgspec.structs import replace

from rankwatch.policy.privacy import ANYONE
from rankwatch.records.errors import RankwatchError
from rankwatch.views.top.drawing import Canvas
from rankwatch.views.top.job_pages import PAGES
from rankwatch.views.top.screen import Screen
from rankwatch.views.top.sources import Detail, Listing, detail_of, gather
from rigs.top_jobs import KINDS, MadeUp, listed, summary_of

USUAL = Canvas(80, 24)


def showing(*jobs, page=None):
    screen = Screen()
    screen.take_listing(Listing(["n0"], list(jobs)))
    if jobs:
        screen.take_detail(jobs[0], detail_of(jobs[0]))
    screen.show(page)
    return screen


def text(screen, canvas=USUAL, now=0.0):
    return "\n".join(line.plain.rstrip() for line in screen.draw(canvas, now))


def page_of(kind, page="overview"):
    return text(showing(listed(7, summary_of(kind)), page=page))


def map_rows(drawn):
    return {label: mark + cells for label, mark, cells in re.findall(r"(?m)^ *([\d-]+)([ !])([·░▒▓█!?]{30,})$", drawn)}


@pytest.mark.parametrize("kind", KINDS)
def test_every_page_fills_its_terminal_exactly_and_has_no_control_character(kind):
    for canvas in (USUAL, Canvas(40, 10), Canvas(200, 60), Canvas(80, 24, ascii_only=True)):
        for page in (None, *PAGES):
            lines = showing(listed(7, summary_of(kind)), page=page).draw(canvas, 0.0)
            assert (len(lines), max(line.cell_len for line in lines)) == (canvas.height, canvas.width)
            assert all(line.plain.isprintable() for line in lines)
            assert not canvas.ascii_only or all(line.plain.isascii() for line in lines)


@pytest.mark.parametrize("kind", KINDS)
def test_the_overview_has_all_of_its_panels_in_80_by_24_without_scrolling(kind):
    drawn = page_of(kind)
    for title in ("% computing", "Top functions", "outside MPI", "Memory", "open alert"):
        assert title in drawn
    assert drawn.endswith("q quit")


def test_a_users_markup_and_escapes_are_shown_as_they_were_typed():
    assert r"[red]a[/] \x1b]0;owned\x07\x1b[2J\n\u202e漢字" in page_of("hostile", "functions")


def test_the_busy_rank_is_the_darkest_row():
    rows = map_rows(page_of("uneven"))
    assert {rank: set(cells[1:]) for rank, cells in rows.items()} == {"0": {"░"}, "1": {"░"}, "2": {"█"}, "3": {"░"}}


def test_an_alert_is_marked_on_its_rank_from_when_it_began():
    rows = map_rows(drawn := page_of("faulty"))
    assert [rank for rank, cells in rows.items() if "!" in cells] == ["1"]
    assert rows["1"].index("!", 1) / len(rows["1"]) == pytest.approx(0.5, abs=0.05)
    assert "! rank 1 on n1 lost 2.0 s to hog (pid 900, uid 0)" in drawn


def test_the_list_says_in_words_what_an_open_alert_is():
    assert "rank 1: core shared with a busy process" in text(showing(listed(7, summary_of("faulty"))), Canvas(120, 24))


def test_ten_thousand_ranks_are_all_in_the_map():
    spans = [tuple(map(int, label.split("-"))) for label in map_rows(page_of("large"))]
    assert [first for first, _ in spans] == [0, *(last + 1 for _, last in spans[:-1])]
    assert spans[-1][1] == 9999
    screen = showing(listed(7, summary_of("large")), page="ranks")
    screen.move(10**9)
    assert list(map_rows(text(screen)))[-1].endswith("-9999")


def test_another_users_job_has_only_its_outline():
    summary = summary_of("faulty")
    job = listed(7, replace(summary, alerts=list(map(ANYONE.alert, summary.alerts))), own=False)
    for page in PAGES:
        drawn = text(showing(job, page=page))
        assert ("another user's" in drawn, "to hog" in drawn, "computing" in drawn) == (True, True, False)


def test_the_choice_stays_on_its_job_and_in_view_among_thousands():
    jobs = [listed(number, summary_of("healthy")) for number in range(5000)]
    screen = showing(*jobs)
    screen.move(3000)
    screen.take_listing(Listing(["n0"], jobs[100:]))
    assert "\n> 3000 " in text(screen)
    assert text(screen).endswith("2,901 of 4,900")


def test_a_summary_that_comes_late_is_not_shown_under_another_job():
    first, second = listed(1, summary_of("hung")), listed(2, summary_of("healthy"))
    screen = showing(first, second)
    screen.move(1)
    screen.take_detail(first, detail_of(first))
    assert "no progress" not in text(screen)


def test_an_open_job_that_crashes_stays_with_its_ending():
    screen = showing(job := listed(7, summary_of("healthy")), page="overview")
    screen.take_listing(Listing(["n0"], []))
    screen.take_detail(job, Detail(summary_of("crashed")))
    assert ("ended after" in text(screen), "rank 1 died of SIGSEGV" in text(screen)) == (True, True)
    screen.show(None)
    assert "No job is running" in text(screen)


def test_figures_that_are_no_longer_renewed_show_their_age():
    screen = showing(job := listed(7, summary_of("healthy")), page="overview")
    screen.take_detail(job, Detail(summary_of("healthy"), as_of=100.0))
    screen.take_listing(Listing(problems=["the daemon is dead"]))
    screen.take_detail(job, Detail(None))
    drawn = text(screen, now=130.0)
    assert ("last seen at 2.0 s (30.0 s ago)" in drawn, "the daemon is dead" in drawn) == (True, True)


def test_a_job_that_is_asked_for_opens_when_it_starts():
    screen = Screen("8")
    screen.take_listing(Listing(["n0"], [listed(7, summary_of("healthy"))]))
    assert screen.page is None
    screen.take_listing(Listing(["n0"], [listed(number, summary_of("healthy")) for number in (7, 8)]))
    assert text(screen).startswith("Job 8 of")


def test_a_source_that_fails_costs_only_its_own_jobs_and_alerts_come_first():
    class Dead:
        def listing(self):
            raise RankwatchError("it is dead")

    listing = gather([Dead(), MadeUp(["healthy", "faulty"])])
    assert ([one.job.job_id for one in listing.jobs], listing.problems) == (["102", "101"], ["it is dead"])


def test_the_first_thing_to_change_follows_the_verdict():
    remedy = summary_of("uneven").advice[0].remedy
    assert f"To change: {remedy[:40]}" in page_of("uneven")
    assert "What to change" in page_of("uneven", "details")
