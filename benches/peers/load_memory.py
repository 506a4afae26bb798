"""Peak memory with default settings: on a host in an outage, and on a relay under bursts."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path

from harness import Agent, free_port
from load_rig import Figure, Rig, forward_to, listener, shut_down
from measure import DISTINCT_LINES, write_log
from senders import ENTRY, forward_at_once, post_at_once
from workloads import RAW

MIB = 1 << 20
DATA_LIMIT = f"prlimit --data={256 * MIB}"
# The host's side of the README's example.
MAIN_JOB = (
    "<source>\n@type tail\nformat none_with_hostname\npath access_log\npos_file access_log.pos\ntag apache.access\n"
    "</source>\n"
)
Burst = Callable[[int], Coroutine[None, None, int]]


def wait_until_reading_stops(agent: Agent) -> None:
    """Reading stops when the buffer is full, or the whole backlog is in it."""
    before = -MIB
    while agent.alive() and (read := int(Path(f"/proc/{agent.process.pid}/io").read_text().split()[1])) >= before + MIB:
        before = read
        time.sleep(2)


def outage(rig: Rig, wrapper: str = "") -> Iterator[Figure]:
    """The main job with a backlog of 3 GB, first with its destination down."""
    name = "main job, data limit of 256 MiB" if wrapper else "main job"
    block_bytes = sum(len(RAW.line(request).encode()) + 1 for request in rig.requests)
    repeats, port = rig.scaled(3e9 / block_bytes), free_port()
    config = MAIN_JOB + forward_to(port)
    with rig.folder() as folder:
        # A log that appears after the first run is read from its start.
        with rig.agent(folder, config) as agent:
            shut_down(agent)
        write_log(folder / "access_log", RAW, rig.requests, repeats)
        with rig.agent(folder, config, wrapper) as agent:
            wait_until_reading_stops(agent)
            if not agent.alive():
                raise RuntimeError("the outage was not survived")
            yield Figure(f"{name}: peak RSS in the outage", agent.peak_rss_mib(), "MiB", at_most=64)
            with rig.sink(port) as sink:
                sink.wait_for(repeats * DISTINCT_LINES, agent)
                peak = agent.peak_rss_mib()
                sink.check_total(repeats * DISTINCT_LINES, agent)
    yield Figure(f"{name}: peak RSS until it has caught up", peak, "MiB", at_most=64)


def relay_peak(rig: Rig, plugin: str, burst: Burst, wrapper: str) -> float:
    port, onward = free_port(), free_port()
    config = listener(plugin, port) + forward_to(onward)
    with rig.folder() as folder, rig.sink(onward) as sink, rig.agent(folder, config, wrapper) as agent:
        events = asyncio.run(burst(port))
        sink.wait_for(events, agent)
        peak = agent.peak_rss_mib()
        sink.check_total(events, agent)
    return peak


def many_senders(rig: Rig, wrapper: str = "") -> Iterator[Figure]:
    events = rig.scaled(1e6 // len(ENTRY))
    peak = relay_peak(rig, "forward", lambda port: forward_at_once(port, 1000, 1, events), wrapper)
    yield relay_figure("1,000 senders of 1 MB", peak, wrapper)


def large_messages(rig: Rig, wrapper: str = "") -> Iterator[Figure]:
    events = rig.scaled(500 * MIB // len(ENTRY))
    peak = relay_peak(rig, "forward", lambda port: forward_at_once(port, 2, 1, events), wrapper)
    yield relay_figure("2 messages of 500 MiB", peak, wrapper)


def large_bodies(rig: Rig, wrapper: str = "") -> Iterator[Figure]:
    peak = relay_peak(rig, "http", lambda port: post_at_once(port, 16, rig.scaled(31 * MIB)), wrapper)
    yield relay_figure("16 HTTP bodies of 31 MiB", peak, wrapper)


def relay_figure(load: str, peak: float, wrapper: str) -> Figure:
    return Figure(f"relay{', data limit of 256 MiB' if wrapper else ''}: peak RSS, {load}", peak, "MiB", at_most=128)
