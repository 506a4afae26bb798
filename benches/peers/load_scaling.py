"""How costs grow with the number of files, tags and connections."""

from __future__ import annotations

import asyncio
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from harness import free_port, wait_for
from load_rig import Figure, Rig, forward_to, listener, shut_down
from measure import DISTINCT_LINES, write_log
from senders import Connection, forward_at_once
from workloads import RAW, Workload, fluentd_config

COUNTS = (10, 100, 1000)
LINES, EVENTS_PER_MESSAGE = 4_000_000, 200
# New logs a second, and the idle logs in their folder.
CHURN = [(80, 0), (400, 0), (80, 3000)]
LOG_SECONDS, LOG_LINES = 3, 5


def config_for(w: Workload, logs: Path, folder: Path, port: int, onward: int) -> str:
    config = fluentd_config(w).replace("{DIR}/in", str(logs)).replace("{DIR}", str(folder))
    return config.replace("{PORT}", str(port)).replace("{SINK}", str(onward))


def nanoseconds_per_line(rig: Rig, w: Workload, logs: Path, lines: int, senders: int = 0) -> float:
    """The cost of a start without logs is taken off, so what each file adds to the start is included."""
    port, onward = free_port(), free_port()
    with rig.folder() as folder, rig.agent(folder, config_for(w, folder, folder, port, onward)) as agent:
        start_cpu = agent.cpu_seconds()
    with (
        rig.folder() as folder,
        rig.sink(onward) as sink,
        rig.agent(folder, config_for(w, logs, folder, port, onward)) as agent,
    ):
        if senders:
            asyncio.run(forward_at_once(port, senders, lines // senders // EVENTS_PER_MESSAGE, EVENTS_PER_MESSAGE))
        sink.wait_for(lines, agent, flushes=False)
        cpu = agent.cpu_seconds() - start_cpu
        sink.check_total(lines, agent)
    return 1e9 * cpu / lines


def growth(kind: str, rounds: list[list[float]]) -> Iterator[Figure]:
    """Each round has a cost for each of COUNTS, so that a change in the machine's speed affects all counts alike."""
    costs = {count: statistics.median(runs) for count, runs in zip(COUNTS, zip(*rounds, strict=True), strict=True)}
    for count, cost in costs.items():
        yield Figure(f"CPU for each line, {count:,} {kind}", cost, "ns")
    for few, many in pairwise(costs):
        more = 100 * (costs[many] / costs[few] - 1)
        yield Figure(f"CPU for each line, {many:,} {kind} against {few:,}", more, "% more", at_most=25)


def files_and_tags(rig: Rig) -> Iterator[Figure]:
    repeats = rig.scaled(LINES / DISTINCT_LINES)
    workloads = {"files": RAW, "tags": replace(RAW, tag="app.*")}
    lines = repeats * DISTINCT_LINES
    with rig.folder() as logs:
        for count in COUNTS:
            (logs / str(count)).mkdir()
            for number in range(count):
                write_log(logs / f"{count}/{number}.log", RAW, rig.requests[number::count], repeats)
        os.sync()
        for kind, w in workloads.items():
            rounds = [[nanoseconds_per_line(rig, w, logs / str(n), lines) for n in COUNTS] for _ in range(rig.runs)]
            yield from growth(kind, rounds)


def connections(rig: Rig) -> Iterator[Figure]:
    lines_per_round = max(COUNTS) * EVENTS_PER_MESSAGE
    lines, w = rig.scaled(LINES / lines_per_round) * lines_per_round, replace(RAW, relay=True)
    rounds = [[nanoseconds_per_line(rig, w, rig.scratch, lines, n) for n in COUNTS] for _ in range(rig.runs)]
    yield from growth("connections", rounds)


def milliseconds_per_log(rig: Rig, rate: int, idle_logs: int, onward: int) -> float:
    """With default settings, from the first log's creation until the agent has forgotten the last."""
    count, lifetime = rig.scaled(10) * rate, LOG_SECONDS * rate
    source = "<source>\n@type tail\npath in/*.log\npos_file pos\ntag app\n<parse>\n@type none\n</parse>\n</source>\n"
    with rig.folder() as folder, rig.sink(onward) as sink:
        (folder / "in").mkdir()
        for number in range(idle_logs):
            (folder / f"in/idle{number}.log").touch()
        with rig.agent(folder, source + forward_to(onward)) as agent:
            time.sleep(1)
            began, start_cpu = time.monotonic(), agent.cpu_seconds()
            for number in range(count + lifetime):
                time.sleep(max(0, began + number / rate - time.monotonic()))
                if number < count:
                    (folder / f"in/job{number}.log").write_text(f"a line of job {number}\n" * LOG_LINES)
                if number >= lifetime:
                    (folder / f"in/job{number - lifetime}.log").unlink()
            sink.wait_for(count * LOG_LINES, agent)
            if not wait_for(lambda: b"/job" not in (folder / "pos").read_bytes(), 60):
                raise RuntimeError("the deleted logs stay in the pos file")
            cpu = agent.cpu_seconds() - start_cpu
            sink.check_total(count * LOG_LINES, agent)
    return 1000 * cpu / count


def short_lived_logs(rig: Rig) -> Iterator[Figure]:
    # The cases mostly wait, so they run at the same time.
    with ThreadPoolExecutor() as pool:
        costs = [pool.submit(milliseconds_per_log, rig, rate, idle_logs, free_port()) for rate, idle_logs in CHURN]
    for (rate, idle_logs), cost in zip(CHURN, costs, strict=True):
        name = f"CPU for each short-lived log, {rate} a second among {idle_logs:,} idle logs"
        yield Figure(name, cost.result(), "ms", at_most=1)


async def send_tags(port: int, tags: int) -> None:
    async def send(numbers: range) -> None:
        with Connection(port) as connection:
            for number in numbers:
                await connection.forward(f"app.{number}", 1)

    await asyncio.gather(*(send(range(first, tags, 50)) for first in range(50)))


def shutdown(rig: Rig) -> Iterator[Figure]:
    """A relay has one event for each of 5,000 tags, and its destination is down. The next run delivers them."""
    tags, port, onward = rig.scaled(5000), free_port(), free_port()
    config = listener("forward", port) + forward_to(onward)
    with rig.folder() as folder:
        with rig.agent(folder, config) as agent:
            asyncio.run(send_tags(port, tags))
            began = time.monotonic()
            shut_down(agent)
            seconds = time.monotonic() - began
        with rig.sink(onward) as sink, rig.agent(folder, config) as agent:
            sink.wait_for(tags, agent)
            sink.check_total(tags, agent)
    yield Figure(f"shutdown with {tags:,} tags and the destination down", seconds, "s", at_most=10)
