"""Compares tailfwd and its Ruby child with Fluentd alone, on the same configuration with Ruby plugins."""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import cpu_seconds, memory_mib
from measure import DISTINCT_LINES, Bench, Figures
from ruby_workloads import RUBY_WORKLOADS, add_agent_options, agent_commands

TRIALS = [*RUBY_WORKLOADS, "idle"]
SETTLE_SECONDS = 2
IDLE_SECONDS = 8


def backlog(bench: Bench, workload: str, lines: int, name: str) -> Figures:
    figures = bench.backlog(name, RUBY_WORKLOADS[workload], lines)
    return {"cpu": lines / figures["lines/cpu-s"], "peak": figures["peak MiB"]}


def idle(bench: Bench, name: str) -> Figures:
    """Starts with a Ruby filter, and follows a log that stays empty."""
    with bench.stage(name, RUBY_WORKLOADS["filter"], 1, "idle") as (folder, _, _):
        (folder / "in/0.log").touch()
        launched = time.monotonic()
        with bench.running(name, folder) as agent:
            figures = {"start": time.monotonic() - launched}
            time.sleep(SETTLE_SECONDS)
            pids = agent.pids()
            before = [cpu_seconds(pid) for pid in pids]
            time.sleep(IDLE_SECONDS)
            if not agent.alive() or agent.pids() != pids or not agent.ruby_child():
                raise RuntimeError(f"its Ruby child did not keep running: {agent.output()[-300:]!r}")
            cpu = [100 * (cpu_seconds(pid) - earlier) / IDLE_SECONDS for pid, earlier in zip(pids, before, strict=True)]
            memory = [memory_mib(pid, "VmRSS") for pid in pids]
    return figures | {"cpu": sum(cpu), "memory": sum(memory), "child cpu": sum(cpu[1:]), "child memory": sum(memory[1:])}


def medians(measure: Callable[[str], Figures], runs: int) -> tuple[Figures, Figures]:
    """Those of tailfwd and of Fluentd. The two alternate, so that a change in the machine's speed affects both."""
    pairs = [(measure("tailfwd"), measure("fluentd")) for _ in range(runs)]
    ours, theirs = (
        {key: statistics.median(row[key] for row in rows) for key in rows[0]} for rows in zip(*pairs, strict=True)
    )
    return ours, theirs


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))


def compare_backlogs(bench: Bench, workloads: list[str], lines: int, runs: int) -> None:
    print_header(
        f"{lines:,} lines",
        "tailfwd and its child, CPU seconds",
        "Fluentd, CPU seconds",
        "tailfwd ÷ Fluentd",
        "peak memory in MiB (tailfwd and its child, Fluentd)",
    )
    for workload in workloads:
        ours, theirs = medians(partial(backlog, bench, workload, lines), runs)
        print_row(
            f"`{workload}`",
            f"{ours['cpu']:.2f}",
            f"{theirs['cpu']:.2f}",
            f"{ours['cpu'] / theirs['cpu']:.2f}",
            f"{ours['peak']:.0f}, {theirs['peak']:.0f}",
        )


def compare_idle(bench: Bench, runs: int) -> None:
    ours, theirs = medians(partial(idle, bench), runs)
    print_header("idle, with a Ruby filter", "% of a core", "memory in MiB", "seconds to start")
    print_row("tailfwd and its child", f"{ours['cpu']:.2f}", f"{ours['memory']:.0f}", f"{ours['start']:.2f}")
    print_row("the child alone", f"{ours['child cpu']:.2f}", f"{ours['child memory']:.0f}", "")
    print_row("Fluentd", f"{theirs['cpu']:.2f}", f"{theirs['memory']:.0f}", f"{theirs['start']:.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"of {', '.join(TRIALS)} (default: all)")
    add_agent_options(parser)
    parser.add_argument("--lines", type=int, default=400_000, help=f"rounded to a multiple of {DISTINCT_LINES}")
    parser.add_argument("--runs", type=int, default=1, help="each takes about two minutes")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_intermixed_args()
    trials = options.trials or TRIALS
    if unknown := [trial for trial in trials if trial not in TRIALS]:
        parser.error(f"there is no trial named {unknown[0]}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    lines = max(1, round(options.lines / DISTINCT_LINES)) * DISTINCT_LINES

    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        bench = Bench(Path(scratch), agent_commands(options), options.seed)
        try:
            if workloads := [trial for trial in trials if trial in RUBY_WORKLOADS]:
                compare_backlogs(bench, workloads, lines, options.runs)
            if "idle" in trials:
                compare_idle(bench, options.runs)
        except (RuntimeError, OSError) as error:
            print(f"FAILED: {error}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
