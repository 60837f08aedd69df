"""A real Prometheus and Alertmanager on the shipped files, with shorter waits, and a webhook that takes notes."""

import json
import re
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import yaml

from rigs.service import ROOT, wait_until

DEPLOY = ROOT / "deploy"
RULES = DEPLOY / "prometheus" / "rankwatch.rules.yml"
ROUTE = DEPLOY / "alertmanager" / "alertmanager.yml"
SCRAPING = DEPLOY / "prometheus" / "prometheus.yml"


def seconds_in(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600}[duration[-1]]


def _faster(config, speed):
    """Every wait in Alertmanager's routes, in the proportions that were shipped."""
    waits = r"(group_wait|group_interval|repeat_interval): (\w+)"
    return re.sub(waits, lambda wait: f"{wait[1]}: {1000 * seconds_in(wait[2]) // speed}ms", config)


class Server:
    def __init__(self, process, log):
        def listening():
            assert process.poll() is None, log.read_text()
            return re.search(r'msg="Listening on" address=(\S+)\n', log.read_text())

        self.process, self.address = process, wait_until(listening)[1]
        wait_until(self._ready)

    def _ready(self):
        with suppress(urllib.error.HTTPError), urllib.request.urlopen(f"http://{self.address}/-/ready"):
            return True
        return False

    def api(self, path, **parameters):
        with urllib.request.urlopen(f"http://{self.address}/api/{path}?{urllib.parse.urlencode(parameters)}") as answer:
            return json.load(answer)

    def query(self, expression):
        return self.api("v1/query", query=expression)["data"]["result"]


@contextmanager
def running_server(program, config, *flags):
    log = config.with_suffix(".log")
    with log.open("w") as stderr:
        command = [program, f"--config.file={config}", "--web.listen-address=127.0.0.1:0", *flags]
        process = subprocess.Popen(command, stderr=stderr)
    try:
        yield Server(process, log)
    finally:
        process.kill()
        process.wait()


@contextmanager
def running_prometheus(folder, nodes, alertmanager=None):
    """`nodes` gives each node's name its metrics address. It returns once all have been scraped."""
    rules = yaml.safe_load(RULES.read_text())
    for group in rules["groups"]:
        group["interval"] = "250ms"
    (folder / RULES.name).write_text(yaml.safe_dump(rules))

    config = yaml.safe_load(SCRAPING.read_text())
    config["alerting"]["alertmanagers"][0]["static_configs"] = (
        [{"targets": [alertmanager.address]}] if alertmanager else []
    )
    (scrape,) = config["scrape_configs"]
    scrape["scrape_interval"] = "1s"
    # The shipped relabelling sees a node's name, and only then does the address become the real one.
    scrape["static_configs"] = [{"targets": [f"{name}:9755"], "labels": {"__real": at}} for name, at in nodes.items()]
    scrape["relabel_configs"].append({"source_labels": ["__real"], "target_label": "__address__"})
    (folder / SCRAPING.name).write_text(yaml.safe_dump(config))

    flags = [f"--storage.tsdb.path={folder}/tsdb", "--rules.alert.resend-delay=1s"]
    with running_server("prometheus", folder / SCRAPING.name, *flags) as server:
        wait_until(lambda: len(server.query("up == 1")) == len(nodes))
        if alertmanager:
            wait_until(lambda: server.api("v1/alertmanagers")["data"]["activeAlertmanagers"])
        yield server


@contextmanager
def running_alertmanager(folder, speed):
    """Gives the server, and a list that grows by each notification that reaches a receiver."""
    notifications = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        threading.Thread(target=webhook.serve_forever, args=[0.05], daemon=True).start()
        config = re.sub(r"url: http://[^/]+", f"url: http://127.0.0.1:{webhook.server_port}", ROUTE.read_text())
        (folder / ROUTE.name).write_text(_faster(config, speed))
        flags = [f"--storage.path={folder}/alertmanager", "--cluster.listen-address="]
        try:
            with running_server("prometheus-alertmanager", folder / ROUTE.name, *flags) as server:
                yield server, notifications
        finally:
            webhook.shutdown()
