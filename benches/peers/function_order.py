"""Prints packaging/function-order.ld, from the functions that a release build runs under Valgrind.

A name in the script matches whatever hash the compiler adds to it. Only the instances of a generic function have their
hashes, which change with the compiler and the dependencies. A function that is missing from the script only costs
resident memory, so the script needs to be made again only before a release.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import Agent, wait_for
from measure import Bench, packed_entries, send_with_acks, write_log
from workloads import WORKLOADS

# What every agent runs comes first, and each further workload adds its own functions after those.
ORDER = ["raw", "raw-disk", "json", "nginx", "regexp", "multiline", "filters", "cri", "ruby", "relay", "lua"]
# Long enough for all timers.
TRICKLE_SECONDS = 11
QUIET_LOGS = 200
# The C runtime's entry code, which has no sections of its own.
START_UP = ["*crt1.o(.text)", "*crtbegin*.o(.text)"]
# How much code that does not run a name without its hash may match.
MAX_UNUSED_BYTES = 1024
HASH = re.compile(r"(?<=17h)[0-9a-f]{16}E.*|(?<=Cs)[0-9A-Za-z]{10,11}(?=_)|\.llvm\.\d+$")


def pattern(symbol: str) -> str:
    return HASH.sub("*", symbol)


def trickle(logs: list[Path], line: str) -> None:
    """Gives each log a line every second, so that notifications, polling and timers all run."""
    for _ in range(TRICKLE_SECONDS):
        for log in logs:
            with log.open("a") as file:
                file.write(line + "\n")
        time.sleep(1)


def functions_run(bench: Bench, binary: Path, workload: str, like_a_host: bool) -> set[str]:
    """A host has many quiet logs, and takes its time zone from /etc/localtime."""
    w = WORKLOADS[workload]
    quiet_count = QUIET_LOGS if like_a_host else 0
    goal = 2 * sum(w.record(request) is not None for request in bench.requests) + quiet_count * TRICKLE_SECONDS
    with bench.stage("tailfwd", w, goal, "backlog") as (folder, port, said):
        write_log(folder / "in/old.log", w, bench.requests, 1)
        quiet_logs = [folder / f"in/{number}.log" for number in range(quiet_count)]
        for log in quiet_logs:
            log.touch()
        options = "--tool=callgrind --demangle=no --compress-strings=no --callgrind-out-file=calls"
        agent = Agent(f"env {'-u TZ' if like_a_host else ''} valgrind {options} {binary}", folder / "agent.conf")
        try:
            agent.wait_ready(120)
            if w.relay:
                send_with_acks(port, packed_entries(w, bench.requests) * 2)
            write_log(folder / "in/new.log", w, bench.requests, 1)
            if like_a_host:
                trickle(quiet_logs, w.line(bench.requests[0]))
            if not wait_for(lambda: "done" in said, 300):
                raise RuntimeError(f"not all events of {workload} arrived: {agent.output()[-300:]!r}")
            subprocess.run(["callgrind_control", "--dump", str(agent.process.pid)], check=True, capture_output=True)
        finally:
            agent.kill()
        return set(re.findall(r"^fn=([^'\n]+)", (folder / "calls.1").read_text(), re.MULTILINE))


def function_sizes(binary: Path) -> dict[str, int]:
    rows = map(str.split, subprocess.check_output(["nm", "--print-size", binary], text=True).splitlines())
    return {row[3]: int(row[1], 16) for row in rows if len(row) == 4 and row[2] in "tTW"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=lambda text: Path(text).resolve())
    binary = parser.parse_args().binary
    sizes = function_sizes(binary)
    matched: Counter[str] = Counter()
    for symbol, size in sizes.items():
        matched[pattern(symbol)] += size
    names: list[str] = []
    generic: list[str] = []
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        bench = Bench(Path(scratch), {}, seed=1)
        for workload, like_a_host in [(ORDER[0], True), *((workload, False) for workload in ORDER)]:
            for symbol in sorted(functions_run(bench, binary, workload, like_a_host) & sizes.keys()):
                is_generic = matched[pattern(symbol)] > sizes[symbol] + MAX_UNUSED_BYTES
                names.append(symbol if is_generic else pattern(symbol))
                generic.extend([pattern(symbol)] * is_generic)
    # The other instances follow, for a build in which the hashes are different.
    sections = START_UP + [f"*(.text.*{name})" for name in dict.fromkeys(names + generic)]
    print("/* Made by benches/peers/function_order.py, and passed to the linker by build.rs. */")
    print("SECTIONS { .text.used : {", *sections, "} } INSERT BEFORE .text;", sep="\n")


if __name__ == "__main__":
    main()
