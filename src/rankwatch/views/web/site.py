"""The site's routes. None is reached before the login has said who asks."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from flask import Flask, Response, g, render_template, request
from werkzeug.exceptions import HTTPException

from rankwatch.log import log
from rankwatch.records.errors import RankwatchError, UsageError
from rankwatch.views.job_source import JobSource
from rankwatch.views.templating import JINJA_OPTIONS, STYLE
from rankwatch.views.web import pages
from rankwatch.views.web.answers import Answers
from rankwatch.views.web.login import ProxyLogin, TokenLogin
from rankwatch.wording.text import json_text

API_VERSION = 1

_PAGES = {"": pages.jobs, "job": pages.job, "compare": pages.compare, "nodes": pages.nodes, "waste": pages.waste}
_API: dict[str, Callable[[Answers], object]] = {
    "jobs": Answers.jobs, "totals": Answers.totals, "job": Answers.job, "compare": Answers.compare,
    "nodes": Answers.nodes,
}  # fmt: skip
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",  # or a proxy could give one user's page to the next
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def make_site(source: JobSource, login: TokenLogin | ProxyLogin, drain_marks: Path) -> Flask:
    site = Flask(__name__)
    site.jinja_options = JINJA_OPTIONS
    site.jinja_env.filters.update(pages.FILTERS)
    site.jinja_env.globals.update(pages.GLOBALS, STYLE=STYLE)

    @site.before_request
    def log_in() -> None:
        query = {name: value.strip() for name, value in request.args.items() if name != "token"}
        g.answers = Answers(source, drain_marks, login.viewer(request), query)

    @site.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    for name, page in _PAGES.items():
        site.add_url_rule(f"/{name}", f"page {name}", partial(_as_page, page))
    for name, answer in _API.items():
        site.add_url_rule(f"/api/{name}", f"api {name}", partial(_as_json, answer))
    site.register_error_handler(HTTPException, lambda error: _failure(error.code, error.description))
    site.register_error_handler(UsageError, lambda error: _failure(400, str(error)))
    site.register_error_handler(RankwatchError, _store_failure)
    return site


def _as_page(page: Callable[[Answers], str]) -> str:
    return page(g.answers)


def _as_json(answer: Callable[[Answers], object]) -> Response:
    data = answer(g.answers)
    return _json({"schema": API_VERSION, "data": data, "problems": [*dict.fromkeys(g.answers.problems)]})


def _json(value: object, code: int = 200) -> Response:
    return Response(json_text(value) + "\n", code, mimetype="application/json")


def _store_failure(error: RankwatchError) -> Response:
    log.error("request_failed", path=request.path, reason=str(error))
    return _failure(503, f"The history cannot be read: {error}")


def _failure(code: int, message: str) -> Response:
    if request.path.startswith("/api/"):
        response = _json({"schema": API_VERSION, "error": message}, code)
    else:
        response = Response(render_template("error.html", page="error", message=message, problems=[], query={}), code)
    if code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
