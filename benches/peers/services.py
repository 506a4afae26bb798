"""Measures the ways to and from Kafka against kcat, and the way to a bulk API against Fluent Bit.

docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import contextlib
import http.server
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Agent, free_port, wait_for
from measure import DISTINCT_LINES, Figures, write_log
from workloads import JSON, RAW, SIDE_FILES, TIME, Workload, fluent_bit_config, requests

LINES = requests(DISTINCT_LINES, 1)
AS_THEY_ARE = "<format>\n@type single_value\n</format>"


def tail(parse: str) -> str:
    return (
        f"<source>\n@type tail\npath in/*.log\npos_file pos\nread_from_head true\ntag app\n"
        f"<parse>\n{parse}\n</parse>\n</source>\n"
    )


@contextlib.contextmanager
def mock_cluster() -> Iterator[str]:
    """librdkafka's own, inside a kcat that waits for messages."""
    command = ["kcat", "-C", "-b", "127.0.0.1:1", "-t", "idle", "-X", "test.mock.num.brokers=1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as kcat:
        try:
            assert kcat.stderr
            yield next(found[1] for line in kcat.stderr if (found := re.search(r"replaced with (\S+)", line)))
        finally:
            kcat.kill()


class Bench:
    def __init__(self, folder: Path, tailfwd: str, lines: int):
        self.folder, self.tailfwd, self.repeats = folder, tailfwd, max(1, lines // DISTINCT_LINES)
        self.count = self.repeats * DISTINCT_LINES
        (folder / "in").mkdir()

    def log(self, w: Workload, repeats: int | None = None) -> Path:
        write_log(self.folder / "in/a.log", w, LINES, repeats or self.repeats)
        return self.folder / "in/a.log"

    def figures(self, cpu: float, mib: float) -> Figures:
        return {"lines/cpu-s": self.count / cpu, "peak MiB": mib}

    def kcat(self, *arguments: str | Path) -> Figures:
        process = subprocess.Popen(["kcat", "-q", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError("kcat failed")
        return {"lines/cpu-s": self.count / (usage.ru_utime + usage.ru_stime)}

    def run(self, config: str, is_done: Callable[[], bool], command: str | None = None) -> Figures:
        (self.folder / "agent.conf").write_text(config)
        agent = Agent(command or self.tailfwd, self.folder / "agent.conf")
        try:
            if not wait_for(lambda: is_done() or not agent.alive(), 600) or not agent.alive():
                raise RuntimeError(f"not all events arrived: {agent.output()[-300:]!r}")
            return self.figures(agent.cpu_seconds(), agent.peak_rss_mib())
        finally:
            agent.kill()

    def has_counted(self, step: str) -> bool:
        time.sleep(0.25)
        status = subprocess.run(
            [self.tailfwd, "status", "--json", "-c", self.folder / "agent.conf"], check=False, capture_output=True
        )
        plugins = json.loads(status.stdout)["plugins"] if status.stdout else []
        return any(plugin["id"] == "out" and plugin["events"][step] >= self.count for plugin in plugins)

    def to_kafka(self, brokers: str, w: Workload, more: str) -> str:
        buffer = "<buffer tag>\nflush_interval 1s\n</buffer>"
        return f"{tail(w.parse)}<match app>\n@type rdkafka2\n@id out\nbrokers {brokers}\n{more}\n{buffer}\n</match>\n"

    def produce(self, w: Workload, more: str) -> dict[str, Figures]:
        with mock_cluster() as brokers:
            kcat = self.kcat("-P", "-b", brokers, "-t", "app", "-l", self.log(w))
            return {
                "tailfwd": self.run(self.to_kafka(brokers, w, more), lambda: self.has_counted("delivered")),
                "kcat": kcat,
            }

    def from_kafka(self, brokers: str, w: Workload) -> tuple[list[str], str]:
        """Fills topics, and returns them with the source that reads them. The mock keeps 5 MiB of a partition."""
        topics, log = [f"t{number}" for number in range(self.repeats)], self.log(w, 1)
        for topic in topics:
            self.kcat("-P", "-b", brokers, "-t", topic, "-X", "sticky.partitioning.linger.ms=0", "-l", log)
        source = f"@type kafka_group\nbrokers {brokers}\nconsumer_group own\ntopics {','.join(topics)}"
        return topics, f"<source>\n{source}\n<parse>\n{w.parse}\n</parse>\n</source>\n"

    def consume(self, w: Workload) -> dict[str, Figures]:
        with mock_cluster() as brokers:
            topics, source = self.from_kafka(brokers, w)
            kcat = self.kcat(
                "-b", brokers, "-G", "kcat", "-X", "auto.offset.reset=earliest", "-c", str(self.count), *topics
            )
            config = f"{source}<match **>\n@type null\n@id out\n</match>\n"
            return {"tailfwd": self.run(config, lambda: self.has_counted("received")), "kcat": kcat}

    def outage(self) -> dict[str, Figures]:
        """The peak memory of each direction after 15 seconds with a backlog and a destination that is down."""

        def peak(config: str) -> Figures:
            end = time.monotonic() + 15
            return {"peak MiB": self.run(config, lambda: time.monotonic() > end)["peak MiB"]}

        self.log(RAW)
        producing = peak(self.to_kafka(f"127.0.0.1:{free_port()}", RAW, AS_THEY_ARE))
        with mock_cluster() as brokers:
            dead = f"<match **>\n@type forward\n<server>\nhost 127.0.0.1\nport {free_port()}\n</server>\n</match>\n"
            return {"producing": producing, "consuming": peak(self.from_kafka(brokers, RAW)[1] + dead)}

    def bulk(self, fluent_bit: str | None) -> dict[str, Figures]:
        self.log(JSON)
        (self.folder / "parsers.conf").write_text(SIDE_FILES["parsers.conf"])
        ours = "<match app>\n@type opensearch\nhost 127.0.0.1\nport {SINK}\nlogstash_format true\nflush_interval 1s\n</match>\n"
        theirs = fluent_bit_config(JSON, "backlog").partition("[OUTPUT]")[0] + (
            "[OUTPUT]\n  name opensearch\n  match *\n  host 127.0.0.1\n  port {SINK}\n  logstash_format on\n"
            "  suppress_type_name on\n  buffer_size false\n"
        )
        results = {}
        for name, command, config in [
            ("tailfwd", self.tailfwd, tail(f"@type json\n{TIME}") + ours),
            ("fluent-bit", fluent_bit, theirs),
        ]:
            with BulkServer() as server:
                config = config.replace("{SINK}", str(server.server_port)).replace("{DIR}", str(self.folder))
                if command:
                    results[name] = self.run(config, lambda: server.documents >= self.count, command)
        return results


class BulkServer(http.server.ThreadingHTTPServer):
    """Counts documents, and answers for each as OpenSearch does."""

    ITEM = (
        b'{"index":{"_index":"logstash-2025.06.15","_id":"vXk3dJcBq0Zr7mJ2aQx1","_version":1,"result":"created",'
        b'"_shards":{"total":2,"successful":1,"failed":0},"_seq_no":1234567,"_primary_term":1,"status":201}}'
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            assert isinstance(self.server, BulkServer)
            count = self.rfile.read(int(self.headers["Content-Length"])).count(b"\n") // 2
            body = b'{"took":9,"errors":false,"items":[' + b",".join([BulkServer.ITEM] * count) + b"]}"
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            with self.server.lock:
                self.server.documents += count

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.documents, self.lock = 0, threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """An agent that is killed resets its connections."""


def main() -> int:
    workloads: dict[str, Callable[[Bench], dict[str, Figures]]] = {
        "kafka-out": lambda bench: bench.produce(RAW, AS_THEY_ARE),
        "kafka-out-lz4": lambda bench: bench.produce(RAW, f"{AS_THEY_ARE}\ncompression_codec lz4"),
        "kafka-out-json": lambda bench: bench.produce(JSON, ""),
        "kafka-in": lambda bench: bench.consume(RAW),
        "kafka-in-json": lambda bench: bench.consume(JSON),
        "kafka-outage": Bench.outage,
        "bulk": lambda bench: bench.bulk(options.fluent_bit),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(workloads)} (default: all)")
    parser.add_argument("--tailfwd", metavar="BINARY", type=os.path.abspath, required=True)
    parser.add_argument("--fluent-bit", metavar="COMMAND")
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_intermixed_args()
    for workload in options.workloads or workloads:
        runs = []
        for _ in range(options.runs):
            with tempfile.TemporaryDirectory(prefix="bench-") as folder:
                runs.append(workloads[workload](Bench(Path(folder), options.tailfwd, options.lines)))
        for name, first in runs[0].items():
            cells = [f"{statistics.median(run[name][key] for run in runs):>11,.0f} {key}" for key in first]
            print(f"{workload:16}{name:11}", *cells, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
