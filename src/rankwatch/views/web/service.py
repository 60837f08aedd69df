"""Serves the site: on loopback behind a token, or on a Unix socket to which only a reverse proxy may connect."""

import errno
import logging
import signal
import socket
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from flask import Flask
from msgspec.structs import replace
from waitress.server import create_server

from rankwatch.agent.access import Access
from rankwatch.agent.settings.config import Config
from rankwatch.agent.upkeep import sd_notify
from rankwatch.judge.transport.questions import JudgeAddress
from rankwatch.log import log
from rankwatch.records.errors import RankwatchError, UsageError
from rankwatch.sources.users import peer_uid, uid_of
from rankwatch.views.fleet.draining import marks_folder
from rankwatch.views.job_source import JobSource
from rankwatch.views.web.login import ProxyLogin, TokenLogin
from rankwatch.views.web.site import make_site

_THREADS = 8
_MAX_HEADER_BYTES = 32 << 10
_MAX_BODY_BYTES = 1024  # no route reads one


class ProxySocket(socket.socket):
    """The kernel says who connects, and anyone but the proxy's user is hung up on before a byte is read."""

    def __init__(self, path: Path, proxy_uid: int) -> None:
        super().__init__(socket.AF_UNIX)
        self._proxy_uid, self._refused = proxy_uid, set[int]()
        try:
            _remove_if_dead(path)
            self.bind(str(path))
            path.chmod(0o666)
        except OSError as error:
            self.close()
            raise RankwatchError(f"cannot listen on {path}: {error.strerror or error}") from None
        self.listen()

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        if (uid := peer_uid(connection)) != self._proxy_uid:
            connection.close()
            if uid not in self._refused:
                self._refused.add(uid)
                log.warning("not_the_proxy", uid=uid, proxy_uid=self._proxy_uid)
            raise BlockingIOError(errno.EWOULDBLOCK, "no connection")  # which the server takes for nothing to do
        return connection, address


def _serve(site: Flask, listener: socket.socket) -> None:
    """Until SIGINT or SIGTERM."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it would log each request that has to wait
    server = create_server(
        site, sockets=[listener], threads=_THREADS, ident="rankwatch", max_request_header_size=_MAX_HEADER_BYTES,
        max_request_body_size=_MAX_BODY_BYTES,
    )  # fmt: skip
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    sd_notify.notify("READY=1")
    server.run()


def _remove_if_dead(path: Path) -> None:
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
        if stat.S_ISSOCK(path.lstat().st_mode) and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()


def serve_own_user(config: Config, judge: JudgeAddress | None, port: int) -> None:
    """Prints the address, with its token."""
    source = _source(config, judge)
    login = TokenLogin(source.caller())
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise RankwatchError(f"cannot listen on port {port}: {error.strerror}; give another --port") from None
    with listener:
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/?token={login.token}", flush=True)
        _serve(login.mount(make_site(source, login, marks_folder(config))), listener)


def serve_proxy(config: Config, judge: JudgeAddress | None, path: Path, proxy_user: str) -> None:
    if (proxy_uid := uid_of(proxy_user)) is None:
        raise UsageError(f"there is no user {proxy_user}; give the one that the proxy's workers run as")
    source = _source(config, judge)
    if not source.reads_history_itself():
        raise RankwatchError("behind a proxy it must read the history itself; run it as the daemon's or judge's user")
    with ProxySocket(path, proxy_uid) as listener:
        _serve(make_site(source, ProxyLogin(Access(config.admin_group)), marks_folder(config)), listener)


def _source(config: Config, judge: JudgeAddress | None) -> JobSource:
    """A job folder has no index, so reading it for each page would be too slow."""
    (source := JobSource(replace(config, job_folder=None), judge)).require_store()
    return source
