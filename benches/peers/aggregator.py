"""The `aggregator` workload of run.py: many senders that wait for acks, into a file of JSON lines for each tag and day.

Both agents buffer on disk, but their durability differs. tailfwd syncs its buffer before each ack, and syncs the
output files. Fluent Bit, even with `storage.sync full`, acks before it syncs and never syncs the output files. It
splits by day with `enable_strftime`, and then opens the file again for each event. `aggregator-by-tag` has
one file for each tag, which avoids that cost.
"""

from __future__ import annotations

import asyncio
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import free_port, wait_for
from measure import DISTINCT_LINES, Bench, Figures, packed_entries
from senders import Connection
from workloads import RAW, Request, stamp

SENDERS, TAGS, MESSAGE_EVENTS = 100, 20, 250
SAMPLE_EVERY = 997


def config(name: str, by_day: bool) -> str:
    if name == "fluent-bit":
        file = "  file $TAG.%Y%m%d\n  enable_strftime true\n  fallback_file fallback\n" if by_day else ""
        return (
            "[SERVICE]\n  flush 1\n  storage.path {DIR}/buffer\n  storage.sync full\n  json.escape_unicode off\n"
            "[INPUT]\n  name forward\n  listen 127.0.0.1\n  port {PORT}\n  storage.type filesystem\n"
            "[OUTPUT]\n  name file\n  match *\n  path {DIR}/out\n  format plain\n" + file
        )
    file, buffer = ("${tag}.%Y%m%d", "<buffer tag,time>\ntimekey 1d") if by_day else ("${tag}", "<buffer tag>")
    return (
        "<source>\n@type forward\nbind 127.0.0.1\nport {PORT}\n</source>\n<match app.**>\n@type file\n"
        f"path {{DIR}}/out/{file}\nadd_path_suffix false\nappend true\n<format>\n@type json\n</format>\n"
        f"{buffer}\n@type file\npath {{DIR}}/buffer\nflush_mode interval\nflush_interval 1s\n</buffer>\n</match>\n"
    )


def over_two_days(requests: list[Request]) -> list[Request]:
    """Moves the requests to today and yesterday, so that one message in three holds both days."""
    now = int(time.time())
    return [r | {"time": now - 86_400 * (n // (MESSAGE_EVENTS * 3 // 2) % 2)} for n, r in enumerate(requests)]


def tag(message: int) -> str:
    return f"app.{message % TAGS}"


async def send_all(port: int, messages: list[bytes]) -> None:
    async def send(sender: int) -> None:
        with Connection(port) as connection:
            for message in messages[sender::SENDERS]:
                await connection.forward(tag(sender), message)

    await asyncio.gather(*map(send, range(SENDERS)))


class LineCounter:
    """Counts the lines of a folder's growing files, and reads each byte once."""

    def __init__(self, folder: Path):
        self.folder = folder
        self.lines: Counter[str] = Counter()
        self._offsets: Counter[str] = Counter()

    def total(self) -> int:
        for path in self.folder.iterdir():
            with path.open("rb") as file:
                file.seek(self._offsets[path.name])
                self.lines[path.name] += file.read().count(b"\n")
                self._offsets[path.name] = file.tell()
        return self.lines.total()


def verify(files: LineCounter, requests: list[Request], repeats: int, by_day: bool) -> None:
    """Each file must have as many lines as were sent for it, and a sample of them must be among those."""
    sent: dict[str, list[Request | None]] = {}
    for n, request in enumerate(requests):
        day = stamp(request, ".%Y%m%d") if by_day else ""
        sent.setdefault(tag(n // MESSAGE_EVENTS) + day, []).append(RAW.record(request))
    if files.lines != {name: repeats * len(records) for name, records in sent.items()}:
        raise RuntimeError(f"the files have wrong numbers of lines: {files.lines}")
    for name, records in sent.items():
        for line in (files.folder / name).read_bytes().splitlines()[::SAMPLE_EVERY]:
            if json.loads(line) not in records:
                raise RuntimeError(f"{name} has a wrong line: {line!r}")


def measure(bench: Bench, name: str, lines: int, by_day: bool = True) -> Figures:
    repeats, requests = max(1, lines // DISTINCT_LINES), over_two_days(bench.requests)
    count, messages = repeats * DISTINCT_LINES, packed_entries(RAW, requests, MESSAGE_EVENTS) * repeats
    with tempfile.TemporaryDirectory(dir=bench.scratch) as temporary:
        folder, port = Path(temporary), free_port()
        text = config(name, by_day).replace("{DIR}", temporary).replace("{PORT}", str(port))
        (folder / "agent.conf").write_text(text)
        (folder / "out").mkdir()
        files = LineCounter(folder / "out")
        with bench.running(name, folder) as agent:
            began, start_cpu = time.monotonic(), agent.cpu_seconds()
            asyncio.run(send_all(port, messages))
            if not wait_for(lambda: files.total() >= count or not agent.alive(), 600) or not agent.alive():
                raise RuntimeError(f"{files.total():,} of {count:,} lines were written: {agent.output()[-300:]!r}")
            wall, cpu, rss = time.monotonic() - began, agent.cpu_seconds() - start_cpu, agent.peak_rss_mib()
        verify(files, requests, repeats, by_day)
    return {"lines/cpu-s": count / cpu, "lines/s": count / wall, "peak MiB": rss}
