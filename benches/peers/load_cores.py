"""Throughput of the `cri` workload into `null`, on two cores against one."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import free_port
from load_rig import STALL_SECONDS, Figure, Rig, listener, shut_down
from measure import DISTINCT_LINES, write_log
from workloads import CRI

LINES = 1_500_000


def emitted(port: int) -> tuple[float, int]:
    """The time, and how many events the `null` output has taken by then."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=STALL_SECONDS)) as connection:
        connection.request("GET", "/api/plugins.json?@type=null")
        (output,) = json.load(connection.getresponse())["plugins"]
    return time.monotonic(), output["emit_records"]


def lines_per_second(rig: Rig, log: Path, lines: int, sources: int, cores: list[int]) -> float:
    """Each source reads the whole log. The clock runs from the first count after the start to the last line."""
    port, total = free_port(), sources * lines
    config = "".join(
        f"<source>\n@type tail\npath {log}\npos_file {number}.pos\nread_from_head true\ntag app\n"
        f"<parse>\n{CRI.parse}\n</parse>\n</source>\n"
        for number in range(sources)
    )
    config = f"{listener('monitor_agent', port)}{config}{CRI.filters}\n<match app>\n@type null\n</match>\n"
    with rig.folder() as folder, rig.agent(folder, config, f"taskset -c {','.join(map(str, cores))}") as agent:
        began, first = now, count = emitted(port)
        if first > total // 2:
            raise RuntimeError("most lines were read during the start, so raise --scale")
        while count < total:
            # Requests take CPU time from the agent, so they are rare until the end is near.
            remaining = (total - count) * (now - began) / (count - first) if count > first else 0.1
            time.sleep(min(max(remaining / 2, 0.005), 0.5))
            now, count = emitted(port)
            if now > began + 2 * STALL_SECONDS:
                raise RuntimeError(f"{count:,} of {total:,} events arrived")
        time.sleep(0.1)
        if (count := emitted(port)[1]) != total:
            raise RuntimeError(f"{count:,} events arrived instead of {total:,}")
        shut_down(agent)
    return (total - first) / (now - began)


def separate_agents(rig: Rig, log: Path, lines: int, cores: list[int]) -> float:
    """What the machine gains from its second core if nothing is shared."""
    alone = lines_per_second(rig, log, lines, 1, cores[:1])
    with ThreadPoolExecutor() as pool:
        return sum(pool.map(lambda core: lines_per_second(rig, log, lines, 1, [core]), cores)) / alone


def cores(rig: Rig) -> Iterator[Figure]:
    available = sorted(os.sched_getaffinity(0))
    if len(available) < 2:
        raise RuntimeError("this trial needs two cores")
    repeats = rig.scaled(LINES / DISTINCT_LINES)
    with rig.folder() as folder:
        write_log(log := folder / "cri.log", CRI, rig.requests, repeats)
        for sources, name in [(1, "cri from one file"), (2, "cri from two sources")]:
            runs = [
                [lines_per_second(rig, log, repeats * DISTINCT_LINES, sources, available[:count]) for count in (1, 2)]
                for _ in range(rig.runs)
            ]
            one, two = (statistics.median(rates) for rates in zip(*runs, strict=True))
            yield Figure(f"{name}: one core", one, "lines/s")
            yield Figure(f"{name}: two cores", two, "lines/s")
            yield Figure(f"{name}: two cores against one", two / one, "times", at_least=1.7)
        ratios = [separate_agents(rig, log, repeats * DISTINCT_LINES, available[:2]) for _ in range(rig.runs)]
        yield Figure("for comparison: two agents on a core each against one", statistics.median(ratios), "times")
