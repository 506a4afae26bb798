"""Measures the way from JSON lines to OTLP against Fluent Bit. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import http.server
import statistics
import struct
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import Agent, wait_for
from load_rig import Figure
from measure import DISTINCT_LINES, write_log
from services import LINES, tail
from workloads import JSON, SIDE_FILES, fluent_bit_config

CONFIGS = {
    "tailfwd": tail(JSON.parse)
    + "<match app>\n@type opentelemetry\n<http>\nendpoint http://127.0.0.1:{SINK}\n</http>\n"
    "<buffer tag>\nflush_interval 1s\n</buffer>\n</match>\n",
    "fluent-bit": fluent_bit_config(JSON, "backlog").partition("[OUTPUT]")[0]
    + "[OUTPUT]\n  name opentelemetry\n  match *\n  host 127.0.0.1\n  port {SINK}\n  log_response_payload false\n"
    "  logs_severity_text_message_key $level\n",
}


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
    return value | byte << shift, at + 1


def fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the encoded value of each field of a protobuf message."""
    at = 0
    while at < len(message):
        key, start = varint(message, at)
        if key & 7 == 2:
            length, start = varint(message, start)
            at = start + length
        elif key & 7 == 0:
            at = varint(message, start)[1]
        else:
            at = start + {1: 8, 5: 4}[key & 7]
        if at > len(message):
            raise ValueError("a field is longer than its message")
        yield key >> 3, message[start:at]


def repeated(message: bytes, number: int) -> list[bytes]:
    return [value for found, value in fields(message) if found == number]


def any_value(message: bytes) -> Any:
    """An `AnyValue` of one of the kinds that the lines have."""
    match list(fields(message)):
        case [(1, text)]:
            return text.decode()
        case [(3, integer)]:
            return varint(integer, 0)[0]
        case [(4, double)]:
            return struct.unpack("<d", double)[0]
        case [(6, key_values)]:
            pairs = (dict(fields(pair)) for pair in repeated(key_values, 1))
            return {pair[1].decode(): any_value(pair[2]) for pair in pairs}
    raise ValueError(f"an unexpected value: {message!r}")


def check(log_record: bytes) -> None:
    """A `LogRecord` must have its line's time and level, and the line's fields as its body."""
    record = dict(fields(log_record))
    body = any_value(record[5])
    request = LINES[int(body["path"].rpartition("/")[2])]
    found = (int.from_bytes(record[1], "little"), record[3].decode(), body)
    if found != (request["time"] * 10**9, request["level"], JSON.record(request)):
        raise ValueError(f"a wrong log record: {found}")


class Receiver(http.server.ThreadingHTTPServer):
    """Counts log records, and checks the first and the last of each scope in a request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            assert isinstance(self.server, Receiver)
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.send_header("Content-Type", "application/x-protobuf")
            self.send_header("Content-Length", "0")
            self.end_headers()
            self.server.count(body)

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.records = 0
        self.bytes = 0
        self.errors: list[str] = []
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def count(self, request: bytes) -> None:
        with self._lock:
            self.bytes += len(request)
            for resource_logs in repeated(request, 1):
                for scope_logs in repeated(resource_logs, 2):
                    records = repeated(scope_logs, 2)
                    for record in records[:1] + records[-1:]:
                        check(record)
                    self.records += len(records)

    def handle_error(self, *_: object) -> None:
        # An agent that is killed resets its connections.
        if not isinstance(error := sys.exc_info()[1], ConnectionError):
            self.errors.append(repr(error))


def measure(command: str, config: str, repeats: int) -> tuple[float, float, float]:
    """CPU seconds, peak memory in MiB, and the bytes that were sent for each line."""
    count = repeats * DISTINCT_LINES
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch, Receiver() as receiver:
        folder = Path(scratch)
        (folder / "in").mkdir()
        write_log(folder / "in/a.log", JSON, LINES, repeats)
        (folder / "parsers.conf").write_text(SIDE_FILES["parsers.conf"])
        (folder / "agent.conf").write_text(
            config.replace("{DIR}", scratch).replace("{SINK}", str(receiver.server_port))
        )
        agent = Agent(command, folder / "agent.conf")
        try:
            wait_for(lambda: receiver.records >= count or receiver.errors or not agent.alive(), 600)
            if receiver.errors or receiver.records != count or not agent.alive():
                reason = receiver.errors[:1] or agent.output()[-300:]
                raise RuntimeError(f"{receiver.records:,} of {count:,} log records arrived: {reason!r}")
            return agent.cpu_seconds(), agent.peak_rss_mib(), receiver.bytes / count
        finally:
            agent.kill()
            receiver.shutdown()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in CONFIGS:
        parser.add_argument(f"--{name}", metavar="COMMAND", dest=name)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = vars(parser.parse_args())
    runs: dict[str, list[tuple[float, float, float]]] = {name: [] for name in CONFIGS if options[name]}
    if not runs:
        parser.error("name at least one agent, such as --tailfwd target/release/tailfwd")
    for name in list(runs) * options["runs"]:
        runs[name].append(measure(options[name], CONFIGS[name], max(1, options["lines"] // DISTINCT_LINES)))

    figures = []
    cpu = {}
    for name, rows in runs.items():
        cpu[name], mib, size = map(statistics.median, zip(*rows, strict=True))
        figures += [
            Figure(f"{name}: CPU", cpu[name], "s"),
            Figure(f"{name}: peak memory", mib, "MiB", at_most=48 if name == "tailfwd" else None),
            Figure(f"{name}: sent for each line", size, "bytes"),
        ]
    if len(cpu) == len(CONFIGS):
        figures.append(Figure("tailfwd's share of Fluent Bit's CPU", 100 * cpu["tailfwd"] / cpu["fluent-bit"], "%", 20))
    print(*figures, sep="\n")
    return int(any(figure.is_missed() for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
