"""Measures agents side by side on the same work. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aggregator
import tls_gzip
from measure import Bench, Figures
from workloads import SCALING, WORKLOADS

BESIDE_FLUENT_BIT: dict[str, Callable[[Bench, str, int], Figures]] = {
    "aggregator": aggregator.measure,
    "aggregator-by-tag": partial(aggregator.measure, by_day=False),
    "tls-gzip": tls_gzip.measure,
}
COMPARED = [*WORKLOADS, *BESIDE_FLUENT_BIT, "steady", "idle", "latency"]
SCALED = [*SCALING, "two-sources"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(COMPARED + SCALED)} (default: all)")
    for name in ("tailfwd", "fluent-bit", "fluentd"):
        parser.add_argument(f"--{name}", metavar="COMMAND", dest=name)
    parser.add_argument("--lines", type=int, default=3_000_000, help="Fluentd gets a tenth")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", type=Path, help="also write the medians here")
    options = parser.parse_intermixed_args()
    agents = {name: vars(options)[name] for name in ("tailfwd", "fluent-bit", "fluentd") if vars(options)[name]}
    if not agents:
        parser.error("name at least one agent, such as --tailfwd target/release/tailfwd")

    def measure(workload: str, name: str) -> Figures | None:
        if workload in SCALED and name != "tailfwd":
            return None
        if workload == "two-sources":
            return bench.two_sources(name, options.lines)
        if workload in BESIDE_FLUENT_BIT:
            return None if name == "fluentd" else BESIDE_FLUENT_BIT[workload](bench, name, options.lines)
        if workload == "latency":
            return None if name == "fluent-bit" else bench.latency(name)
        if workload in ("steady", "idle"):
            return bench.follow(name, *{"steady": (100, 5000), "idle": (500, 0)}[workload])
        w = (WORKLOADS | SCALING)[workload]
        if (name == "fluentd" and not w.in_fluentd) or (name == "fluent-bit" and w.bit_parser is None):
            return None
        return bench.backlog(name, w, int(options.lines * w.share) // (10 if name == "fluentd" else 1))

    results: dict[str, dict[str, Figures]] = {}
    failed = False
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        bench = Bench(Path(scratch), agents, options.seed)
        for workload in options.workloads or COMPARED + SCALED:
            runs: dict[str, list[Figures]] = {}
            for name in list(agents) * options.runs:
                try:
                    if figures := measure(workload, name):
                        runs.setdefault(name, []).append(figures)
                except (RuntimeError, OSError) as error:
                    failed = True
                    print(f"{workload:18}{name:11}FAILED: {error}", flush=True)
            for name, rows in runs.items():
                medians = {key: statistics.median(row[key] for row in rows) for key in rows[0]}
                results.setdefault(workload, {})[name] = medians
                cells = [f"{value:>11,.{0 if value > 99 else 2}f} {key}" for key, value in medians.items()]
                print(f"{workload:18}{name:11}", *cells, flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
