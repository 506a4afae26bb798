"""Tries tailfwd under overload, and prints each figure with its goal. Every event must arrive exactly once."""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from load_cores import cores
from load_fairness import fairness
from load_memory import DATA_LIMIT, large_bodies, large_messages, many_senders, outage
from load_rig import Figure, Rig
from load_scaling import connections, files_and_tags, short_lived_logs, shutdown

MEMORY = {"outage": outage, "senders": many_senders, "messages": large_messages, "bodies": large_bodies}
TRIALS: dict[str, Callable[[Rig], Iterator[Figure]]] = {
    **MEMORY,
    **{f"{name}-limited": partial(trial, wrapper=DATA_LIMIT) for name, trial in MEMORY.items()},
    "fairness": fairness,
    "cores": cores,
    "files": files_and_tags,
    "connections": connections,
    "short-lived": short_lived_logs,
    "shutdown": shutdown,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", help=f"of {', '.join(TRIALS)} (default: all)")
    parser.add_argument("--tailfwd", metavar="BINARY", type=Path, required=True)
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes and durations; the goals are for 1")
    parser.add_argument("--runs", type=int, default=3, help="a figure of speed is the median of this many runs")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.trials if name not in TRIALS]:
        parser.error(f"no such trial: {', '.join(unknown)}")
    if options.scale <= 0 or options.runs < 1:
        parser.error("--scale and --runs must be positive")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    failed = False
    with tempfile.TemporaryDirectory(prefix="load-") as scratch:
        rig = Rig(options.tailfwd, Path(scratch), options.scale, options.runs)
        for name in options.trials or TRIALS:
            try:
                for figure in TRIALS[name](rig):
                    failed |= figure.is_missed()
                    print(f"{name:17}{figure}", flush=True)
            except (RuntimeError, OSError) as error:
                failed = True
                print(f"{name:17}FAILED: {error}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
