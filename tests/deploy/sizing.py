"""Measures a scrape, and a Prometheus with the shipped rules on 500 copies of a daemon's page. It takes five minutes.

usage: PYTHONPATH=tests python tests/deploy/sizing.py
"""

import gzip
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from rigs.prometheus import RULES, SCRAPING, running_server
from rigs.service import running_daemon

NODES, SCRAPES, MINUTES = 500, 500, 1
FAULT = """rankwatch_fault_info{job_id="7",rank="3",type="cpu",cause="external",severity="info",culprit="updatedb"} 1
rankwatch_fault_job_info{job_id="7",user="u1",account="chem"} 1
"""


def measure_daemon(folder):
    (folder / "config").write_text(f'state = "{folder}"\njob_folder = "{folder}"\ntrace_folder = "{folder}"')
    with running_daemon(folder / "events.sock", "--config", folder / "config") as daemon:
        request = urllib.request.Request(f"http://{daemon.metrics_address}/metrics", None, {"Accept-Encoding": "gzip"})
        before = daemon.metric("rankwatch_process_cpu_seconds_total")
        for _ in range(SCRAPES):
            with urllib.request.urlopen(request) as answer:
                packed = answer.read()
        seconds = daemon.metric("rankwatch_process_cpu_seconds_total") - before
    page = gzip.decompress(packed).decode()
    series = sum(not line.startswith("#") for line in page.splitlines())
    print(
        f"a scrape: {series} series, {len(page)} bytes, {len(packed)} packed, {1000 * seconds / SCRAPES:.1f} ms of CPU"
    )
    return page


def measure_prometheus(server, title):
    def own(name):
        with urllib.request.urlopen(f"http://{server.address}/metrics") as answer:
            return [float(line.split()[-1]) for line in answer.read().decode().splitlines() if line.startswith(name)]

    time.sleep(75)  # until every node has been scraped
    (before,) = own("process_cpu_seconds_total")
    time.sleep(60 * MINUTES)
    share = (own("process_cpu_seconds_total")[0] - before) / (60 * MINUTES)
    print(
        f"{title}: {own('prometheus_tsdb_head_series ')[0]:.0f} series, {len(server.query('ALERTS'))} alerts, "
        f"{share:.2%} of a core, {own('process_resident_memory_bytes')[0] / 2**20:.0f} MiB, "
        f"rule groups took {own('prometheus_rule_group_last_duration_seconds')} s, in the order of their names"
    )


def main(folder):
    page = measure_daemon(folder)

    class Page(BaseHTTPRequestHandler):
        body = gzip.compress(page.encode())

        def do_GET(self):
            self.send_response_only(200)
            self.send_header("Content-Encoding", "gzip")
            self.end_headers()
            self.wfile.write(self.body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as pages:
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        nodes = [{"targets": [f"127.0.0.1:{pages.server_port}"], "labels": {"instance": f"n{n}"}} for n in range(NODES)]
        (scrape,) = yaml.safe_load(SCRAPING.read_text())["scrape_configs"]
        config = {
            "rule_files": [str(RULES)],
            "scrape_configs": [scrape | {"static_configs": nodes, "relabel_configs": []}],
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        with running_server("prometheus", folder / "prometheus.yml", f"--storage.tsdb.path={folder}/tsdb") as server:
            measure_prometheus(server, f"{NODES} quiet nodes")
            Page.body = gzip.compress((page + FAULT).encode())
            measure_prometheus(server, "a fault on each")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="rw") as name:
        main(Path(name))
