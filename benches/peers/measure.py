"""Runs one agent under one load, and checks what arrives."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgpack
from harness import READY_LINE, Agent, ForwardServer, event_time, free_port, wait_for
from workloads import (
    SIDE_FILES,
    WORKLOADS,
    Request,
    Workload,
    fluent_bit_config,
    fluentd_config,
    requests,
)

HERE = Path(__file__).resolve().parent
DISTINCT_LINES = 50_000
CHUNK_EVENTS = 2500
Figures = dict[str, float]
# Takes the port of the sink, and returns that of a proxy in front of it.
Proxy = Callable[[int], int]


def build_sink(folder: Path) -> Path:
    subprocess.run(["rustc", "--edition=2024", "-O", "-o", folder / "sink", HERE / "sink.rs"], check=True)
    return folder / "sink"


class Bench:
    def __init__(self, scratch: Path, agents: dict[str, str], seed: int):
        self.scratch, self.agents = scratch, agents
        self.requests = requests(DISTINCT_LINES, seed)
        self.sink_program = build_sink(scratch)

    @contextlib.contextmanager
    def stage(
        self, name: str, w: Workload, goal: int, load: str, proxy: Proxy | None = None
    ) -> Iterator[tuple[Path, int, list[str]]]:
        """A folder with the agent's configuration, its input port, and the lines that a running sink prints."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
            folder, port, sink_port = Path(temporary), free_port(), free_port()
            destination = proxy(sink_port) if proxy else sink_port
            config = fluent_bit_config(w, load) if name == "fluent-bit" else fluentd_config(w)
            for file, text in (SIDE_FILES | {"agent.conf": config}).items():
                text = text.replace("{DIR}", temporary).replace("{PORT}", str(port)).replace("{SINK}", str(destination))
                (folder / file).write_text(text)
            (folder / "in").mkdir()
            said: list[str] = []
            with subprocess.Popen(
                [self.sink_program, str(sink_port), str(goal)], stdout=subprocess.PIPE, text=True
            ) as sink:
                assert sink.stdout
                sink.stdout.readline()
                threading.Thread(target=said.extend, args=(map(str.strip, sink.stdout),)).start()
                try:
                    yield folder, port, said
                finally:
                    sink.kill()

    @contextlib.contextmanager
    def running(self, name: str, folder: Path) -> Iterator[Agent]:
        agent = Agent(self.agents[name], folder / "agent.conf")
        try:
            if not agent.wait_ready(600, b"stream processor started" if name == "fluent-bit" else READY_LINE):
                raise RuntimeError(f"it did not start: {agent.output()[-300:]!r}")
            yield agent
        finally:
            agent.kill()

    def backlog(self, name: str, w: Workload, lines: int, proxy: Proxy | None = None) -> Figures:
        """Works off `lines` lines. What starting up costs is measured apart and taken off."""
        repeats = max(1, lines // DISTINCT_LINES)
        goal = repeats * sum(w.record(request) is not None for request in self.requests)
        with self.stage(name, w, goal, "backlog", proxy) as (folder, _, _), self.running(name, folder) as agent:
            start_cpu = agent.cpu_seconds()
        with self.stage(name, w, goal, "backlog", proxy) as (folder, port, said):
            logs = [folder / f"in/{n}.log" for n in range(w.files)]
            for n, log in enumerate(logs):
                write_log(log, w, self.requests[n :: w.files], repeats)
            copy_cpu = copy_to_socket(logs)
            chunks = packed_entries(w, self.requests) if w.relay else []
            began = time.monotonic()
            with self.running(name, folder) as agent:
                if w.relay:
                    send_with_acks(port, chunks * repeats)
                if not wait_for(lambda: "done" in said or not agent.alive(), 600) or not agent.alive():
                    raise RuntimeError(f"not all events arrived: {agent.output()[-300:]!r}")
                wall, cpu, rss = time.monotonic() - began, agent.cpu_seconds() - start_cpu, agent.peak_rss_mib()
            self.verify(w, [line for line in said if line != "done"])
        count = repeats * DISTINCT_LINES
        return {"lines/cpu-s": count / cpu, "lines/s": count / wall, "x copy cpu": cpu / copy_cpu, "peak MiB": rss}

    def two_sources(self, name: str, lines: int) -> Figures:
        """Lines of JSON for each second of the clock, into `null`, from one source and from two at once.

        Two separate agents show what the machine allows: two virtual cores may be the threads of one real core.
        """
        w, repeats = WORKLOADS["json"], 4 * max(1, lines // DISTINCT_LINES)

        def rate(folder: Path, *layout: list[int]) -> float:
            for pos_file in folder.glob("*.pos"):
                pos_file.unlink()
            for number, logs in enumerate(layout):
                sources = "".join(
                    f"<source>\n@type tail\npath {n}.log\npos_file {n}.pos\nread_from_head true\ntag app\n"
                    f"<parse>\n{w.parse}\n</parse>\n</source>\n"
                    for n in logs
                )
                (folder / f"{number}.conf").write_text(sources + "<match app>\n@type null\n</match>\n")
            began = time.monotonic()
            for agent in [Agent(self.agents[name], folder / f"{n}.conf", ["--once"]) for n in range(len(layout))]:
                if agent.process.wait() != 0:
                    raise RuntimeError(f"it failed: {agent.output()[-300:]!r}")
            return sum(map(len, layout)) * repeats * DISTINCT_LINES / (time.monotonic() - began)

        with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
            folder = Path(temporary)
            for n in range(2):
                write_log(folder / f"{n}.log", w, self.requests, repeats)
            one, two, apart = rate(folder, [0]), rate(folder, [0, 1]), rate(folder, [0], [1])
        return {"lines/s, one": one, "lines/s, two": two, "times": two / one, "times, two agents": apart / one}

    def follow(self, name: str, files: int, rate: int, seconds: int = 10) -> Figures:
        """Follows `files` files that together grow by `rate` lines a second, a write for each line."""
        w = WORKLOADS["raw"]
        lines = [(w.line(request) + "\n").encode() for request in self.requests[: rate * seconds]]
        with (
            self.stage(name, w, len(lines), "steady" if rate else "idle") as (folder, _, said),
            contextlib.ExitStack() as stack,
        ):
            logs = [stack.enter_context((folder / f"in/{n}.log").open("ab", buffering=0)) for n in range(files)]
            launched = time.monotonic()
            with self.running(name, folder) as agent:
                start_seconds = time.monotonic() - launched
                time.sleep(2)
                began, start_cpu = time.monotonic(), agent.cpu_seconds()
                for n, line in enumerate(lines):
                    if n % 10 == 0:
                        time.sleep(max(0, began + n / rate - time.monotonic()))
                    logs[n % files].write(line)
                time.sleep(max(0, began + seconds - time.monotonic()))
                if lines and not wait_for(lambda: "done" in said, 60):
                    raise RuntimeError("not all events arrived")
                cpu = (agent.cpu_seconds() - start_cpu) / seconds
                return {"% of a core": 100 * cpu, "peak MiB": agent.peak_rss_mib(), "start ms": 1000 * start_seconds}

    def latency(self, name: str) -> Figures:
        """From a line's write to its arrival, with `flush_mode immediate`."""
        arrived = threading.Semaphore(0)

        class Receiver(ForwardServer):
            def on_message(self, *message: Any) -> None:
                super().on_message(*message)
                arrived.release()

        server, delays = Receiver().start(), []
        with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
            config = fluentd_config(WORKLOADS["raw"]).replace("flush_interval 1s", "flush_mode immediate")
            folder = Path(temporary)
            (folder / "agent.conf").write_text(config.replace("{DIR}", temporary).replace("{SINK}", str(server.port)))
            (folder / "in").mkdir()
            with (folder / "in/a.log").open("ab", buffering=0) as log, self.running(name, folder):
                deadline = time.monotonic() + 15
                while time.monotonic() < deadline:
                    time.sleep(0.05)
                    began = time.monotonic()
                    log.write(b"a line\n")
                    if not arrived.acquire(timeout=10):
                        raise RuntimeError("a line did not arrive")
                    delays.append(1000 * (time.monotonic() - began))
        server.stop()
        return {"median ms": statistics.median(delays), "p99 ms": sorted(delays)[len(delays) * 99 // 100]}

    def verify(self, w: Workload, samples: list[str]) -> None:
        for sample in samples:
            when, record = msgpack.unpackb(bytes.fromhex(sample), raw=True)
            # Fluent Bit ends a multiline record with a newline.
            record = {key.decode(): v.decode().rstrip("\n") if isinstance(v, bytes) else v for key, v in record.items()}
            number = re.search(r"/[0-9a-f]+/(\d+)( |$)", str(record.get("path", record.get("message"))))
            request = self.requests[int(number[1])] if number else None
            if not request or record != w.record(request) or (w.timed and event_time(when)[0] != request["time"]):
                raise RuntimeError(f"a wrong event arrived: {when} {record}")


def write_log(path: Path, w: Workload, lines: list[Request], repeats: int) -> None:
    with path.open("wb") as file:
        file.writelines(["".join(w.line(request) + "\n" for request in lines).encode()] * repeats)
        file.flush()
        os.fsync(file.fileno())


def copy_to_socket(paths: list[Path]) -> float:
    """The floor: CPU seconds to read the files and write their bytes, untouched, to a loopback socket."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as out:

        def drain() -> None:
            space = bytearray(1 << 18)
            with server.accept()[0] as connection:
                while connection.recv_into(space):
                    pass

        threading.Thread(target=drain).start()
        block, began = memoryview(bytearray(1 << 18)), time.thread_time()
        for path in paths:
            with path.open("rb", buffering=0) as file:
                while count := file.readinto(block):
                    out.sendall(block[:count])
        return time.thread_time() - began


def packed_entries(w: Workload, all_requests: list[Request], events: int = CHUNK_EVENTS) -> list[bytes]:
    entries = [msgpack.packb([request["time"], w.record(request)]) for request in all_requests]
    return [b"".join(entries[at : at + events]) for at in range(0, len(entries), events)]


def send_with_acks(port: int, chunks: list[bytes]) -> None:
    with socket.create_connection(("127.0.0.1", port), timeout=120) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for chunk in chunks:
            options = {"size": CHUNK_EVENTS, "chunk": base64.b64encode(os.urandom(16)).decode()}
            connection.sendall(msgpack.packb(["app", chunk, options]))
            connection.recv(256)
