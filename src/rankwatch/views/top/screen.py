"""What is on the screen, and how keys change that. It does no I/O of its own."""

from dataclasses import dataclass, field

from rich.text import Text

from rankwatch.summary.symbols import time_limit
from rankwatch.views.top.drawing import Canvas
from rankwatch.views.top.job_list import job_name, job_table
from rankwatch.views.top.job_pages import PAGES, outline, verdict_lines
from rankwatch.views.top.sources import Detail, ListedJob, Listing
from rankwatch.wording.text import counted, duration

LEAST_WIDTH, LEAST_HEIGHT = 40, 10

_STALE_SECONDS = 5.0
_VERDICT_LINES = 3
_PRIVATE = "This job is another user's. Only its owner and the administrators see where its time goes."


@dataclass(slots=True)
class Screen:
    wanted_id: str | None = None  # the job to open as soon as it is listed
    listing: Listing | None = None
    selected: ListedJob | None = None  # an open job stays selected when it has ended
    detail: Detail | None = None  # of that job
    page: str | None = None  # None for the list
    _first: int = field(default=0, init=False)  # line or row in view
    _room: int = field(default=1, init=False)

    @property
    def jobs(self) -> list[ListedJob]:
        return self.listing.jobs if self.listing else []

    def take_listing(self, listing: Listing) -> None:
        at, self.listing = self._position() or 0, listing
        named = (one for one in listing.jobs if self.wanted_id in (one.job.job_id, job_name(one)))
        if wanted := min(named, key=lambda one: not one.detail, default=None):
            self._select(wanted)
            self.show("overview")
        elif (found := self._position()) is not None:
            self.selected = listing.jobs[found]
        elif not self.page:
            self._select(listing.jobs[min(at, len(listing.jobs) - 1)] if listing.jobs else None)

    def take_detail(self, job: ListedJob, detail: Detail) -> None:
        """While there is no new summary, the last one stays, with its age."""
        if self.selected and self.selected.key == job.key:
            last = self.detail if self.detail and not detail.summary else detail
            self.detail = Detail(last.summary, last.as_of, detail.problem)

    def show(self, page: str | None) -> None:
        self.page, self._first, self.wanted_id = page if self.selected else None, 0, None
        if not page and self.listing:
            self.take_listing(self.listing)

    def turn(self, pages: int) -> None:
        names = list(PAGES)
        self.show(names[(names.index(self.page) + pages) % len(names)] if self.page else names[0])

    def move(self, lines: int = 0, pages: int = 0) -> None:
        lines += pages * self._room
        if self.page:
            self._first = max(self._first + lines, 0)
        elif self.jobs:
            self._select(self.jobs[min(max((self._position() or 0) + lines, 0), len(self.jobs) - 1)])

    def draw(self, canvas: Canvas, now: float) -> list[Text]:
        """Exactly as many lines as the canvas has."""
        if canvas.width < LEAST_WIDTH or canvas.height < LEAST_HEIGHT:
            return canvas.wrapped(f"top needs {LEAST_WIDTH} x {LEAST_HEIGHT}; q quits")[: canvas.height]
        title, problems = self._title(canvas, now), self._problems(canvas)
        inner = Canvas(canvas.width, canvas.height - 2 - len(problems), canvas.ascii_only)
        body, place = self._job_body(inner) if self.page else self._list_body(inner)
        keys = "up/down choose  enter open  q quit"
        if self.page:
            names = (f"[{at} {name}]" if name == self.page else f"{at} {name}" for at, name in enumerate(PAGES, 1))
            keys = f"{'  '.join(names)}  esc back  q quit"
        blank = [Text()] * (inner.height - len(body))
        return [title, *body[: inner.height], *blank, *problems, canvas.ends(keys, place, "reverse")]

    def printout(self, canvas: Canvas, now: float) -> list[Text]:
        """All of the list, or the open job's overview, without the keys."""
        body = self._page(canvas) if self.page else job_table(self.jobs, None, canvas) if self.jobs else []
        return [self._title(canvas, now), *body, *self._problems(canvas)]

    def _position(self) -> int | None:
        return next((at for at, one in enumerate(self.jobs) if self.selected and one.key == self.selected.key), None)

    def _select(self, job: ListedJob | None) -> None:
        if not (job and self.selected and job.key == self.selected.key):
            self.detail = None
        self.selected = job

    def _title(self, canvas: Canvas, now: float) -> Text:
        if not (self.page and self.selected):
            places = " and ".join(self.listing.places) if self.listing else ""
            alerts = sum(len(one.open_alerts) for one in self.jobs)
            counts = f"{counted(len(self.jobs), 'job')}, {counted(alerts, 'open alert')}" if places else ""
            return canvas.ends("rankwatch top" + f": {places}" * bool(places), counts, "reverse")
        job, summary = self.selected.job, self.detail and self.detail.summary
        size = [counted(ranks, "rank")] if (ranks := summary.ranks if summary else job.ranks) else []
        size += [counted(len(summary.nodes), "node")] if summary and summary.nodes[1:] else []
        words = ", ".join([f"Job {job_name(self.selected)} of {job.user or job.uid}", (summary or job).program, *size])
        length = duration(summary.run_seconds if summary else job.seconds)
        listed, as_of = self._position() is not None, self.detail and self.detail.as_of
        if summary and summary.ending and summary.ending.kind != "running" and not (listed and as_of):
            return canvas.ends(words, f"ended after {length}", "reverse")
        state = "running for" if listed else "last seen at"
        age = now - as_of if as_of else 0.0
        return canvas.ends(words, f"{state} {length}" + f" ({duration(age)} ago)" * (age > _STALE_SECONDS), "reverse")

    def _problems(self, canvas: Canvas) -> list[Text]:
        own = [self.detail.problem] if self.detail and self.detail.problem else []
        problems = [*own, *(self.listing.problems if self.listing else [])]
        return canvas.wrapped("Note: " + "; ".join(dict.fromkeys(problems)), "bold", most=2) if problems else []

    def _list_body(self, canvas: Canvas) -> tuple[list[Text], str]:
        if not self.listing:
            return [canvas.line("Asking for jobs.")], ""
        if not self.jobs:
            none = "No job is running." if self.listing.places else "No job can be seen."
            return [Text(), *canvas.wrapped(f"{none} Jobs appear here as they start.")], ""
        self._room, at = max(canvas.height - _VERDICT_LINES - 2, 1), self._position() or 0
        self._first = max(min(self._first, at, len(self.jobs) - self._room), at - self._room + 1, 0)
        table = job_table(self.jobs[self._first : self._first + self._room], self.selected, canvas)
        summary = self.detail and self.detail.summary
        verdict = verdict_lines(summary, canvas, _VERDICT_LINES) if summary else self._no_summary(canvas)
        return [*table, Text(), *verdict[:_VERDICT_LINES]], f"{at + 1:,} of {len(self.jobs):,}"

    def _job_body(self, canvas: Canvas) -> tuple[list[Text], str]:
        lines, self._room = self._page(canvas), canvas.height
        self._first = max(min(self._first, len(lines) - canvas.height), 0)
        place = f"{(self._first + canvas.height) / len(lines):.0%}" if len(lines) > canvas.height else ""
        return lines[self._first : self._first + canvas.height], place

    def _page(self, canvas: Canvas) -> list[Text]:
        assert self.page and self.selected
        if not (self.detail and self.detail.summary):
            return [*self._no_summary(canvas), Text(), *outline(self.selected.open_alerts, canvas)]
        with time_limit(0):  # drawing must not wait for addr2line
            return PAGES[self.page](self.detail.summary, canvas)

    def _no_summary(self, canvas: Canvas) -> list[Text]:
        if self.selected and not self.selected.detail:
            return canvas.wrapped(_PRIVATE)
        return canvas.wrapped("The job's times are not known so far." if self.detail else "Asking for its summary.")
