"""Sends tailed lines to real servers through an outage and three `kill -9`, and reads each event back."""

from __future__ import annotations

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from destination_peers import FluentBitHec, FluentBitOtlp, Peer, Rsyslog, VictoriaLogs
from harness import Agent, wait_for
from load_rig import STALL_SECONDS, shut_down
from services import tail
from workloads import JSON, Request, json_line, requests

LINES_PER_WRITE = 100
# A server may store an event some time after it has taken it.
SETTLE_SECONDS = 2
BUFFER = "<buffer>\nflush_interval 0.2s\nretry_wait 0.2s\nretry_max_interval 1s\n</buffer>"

# For each destination, the option that names its server, and the server.
DESTINATIONS: dict[str, tuple[str, Callable[[str, Path], Peer]]] = {
    **{
        f"otlp-{form}": ("fluent-bit", functools.partial(FluentBitOtlp, content_type=form))
        for form in ("protobuf", "json")
    },
    "splunk-hec": ("fluent-bit", FluentBitHec),
    **{
        f"syslog-{transport}-{rfc}": ("rsyslogd", functools.partial(Rsyslog, transport=transport, rfc=rfc))
        for transport in ("tcp", "tls", "udp")
        for rfc in (3164, 5424)
    },
    "loki": ("victoria-logs", VictoriaLogs),
}


class Trial:
    def __init__(self, tailfwd: str, peer: Peer, lines: list[Request], rate: int):
        self.tailfwd = tailfwd
        self.peer = peer
        self.lines = lines
        self.rate = rate
        self.config = peer.folder / "agent.conf"
        self.config.write_text(f"{tail(JSON.parse)}<match app>\n{peer.output()}\n{BUFFER}\n</match>\n")
        self.log = peer.folder / "in/a.log"
        self.log.parent.mkdir()
        self.log.touch()
        self.agent = Agent(tailfwd, self.config)

    def write(self, lines: list[Request]) -> None:
        with self.log.open("ab", buffering=0) as log:
            for at in range(0, len(lines), LINES_PER_WRITE):
                log.write("".join(json_line(line) + "\n" for line in lines[at : at + LINES_PER_WRITE]).encode())
                time.sleep(LINES_PER_WRITE / self.rate)

    def wait_until(self, condition: Callable[[], bool], failure: str) -> None:
        if not wait_for(lambda: condition() or not self.agent.alive(), STALL_SECONDS):
            raise RuntimeError(failure)
        if not self.agent.alive():
            raise RuntimeError("the agent has exited")

    def kill_and_restart(self) -> None:
        self.agent.kill()
        self.agent = Agent(self.tailfwd, self.config)

    def kill_while_delivering(self) -> None:
        before = self.peer.progress()
        self.wait_until(lambda: self.peer.progress() > before, "no event arrived")
        self.kill_and_restart()

    def kill_in_outage(self) -> None:
        self.wait_until(lambda: b"failed to flush" in self.agent.output(), "the agent did not notice the outage")
        self.kill_and_restart()

    def end_outage(self) -> None:
        self.peer.start()
        self.kill_while_delivering()

    def write_with(self, steps: list[Callable[[], None]]) -> None:
        """Each step begins in the middle of its own part of the lines, so that a slow one cannot outlast the load."""
        size = -(-len(self.lines) // (len(steps) + 1))
        with ThreadPoolExecutor(1) as writer:
            for number, step in enumerate(steps):
                written = writer.submit(self.write, self.lines[number * size : (number + 1) * size])
                time.sleep(size / self.rate / 2)
                step()
                written.result()
        self.write(self.lines[len(steps) * size :])

    def read_back(self) -> tuple[Counter[int], list[Request]]:
        """How often each line has arrived, and the events that are not as they were written."""
        arrivals: Counter[int] = Counter()
        wrong = []
        for event in self.peer.events():
            number = int(event["path"].rpartition("/")[2])
            arrivals[number] += 1
            if event != self.lines[number]:
                wrong.append(event)
        return arrivals, wrong

    def settle(self) -> None:
        """Returns once nothing more arrives."""
        before = -1
        while (latest := self.peer.progress()) > before:
            before = latest
            time.sleep(SETTLE_SECONDS)

    def run(self) -> tuple[Counter[int], list[Request]]:
        self.wait_until(self.agent.wait_ready, "the agent did not start")
        steps = [self.kill_while_delivering, self.peer.stop, self.kill_in_outage, self.end_outage]
        # UDP cannot tell that the server is down.
        self.write_with(steps if self.peer.has_connections else [])
        self.settle()
        wait_for(lambda: len(self.read_back()[0]) == len(self.lines), STALL_SECONDS)
        # The shutdown flushes any duplicates that are still buffered.
        shut_down(self.agent)
        self.settle()
        return self.read_back()


def is_delivered(name: str, tailfwd: str, peer: Peer, lines: list[Request], rate: int) -> bool:
    """Runs one trial, and prints its result. Duplicates do not fail it: a kill repeats what had no answer yet."""
    trial = None
    try:
        peer.start()
        trial = Trial(tailfwd, peer, lines, rate)
        arrivals, wrong = trial.run()
        missing = [number for number in range(len(lines)) if number not in arrivals]
        duplicated = sum(count > 1 for count in arrivals.values())
        print(f"{name:18}missing: {len(missing):,}; duplicated: {duplicated:,}; wrong: {len(wrong):,}", flush=True)
        if missing:
            raise RuntimeError(f"the missing lines are between {missing[0]} and {missing[-1]}")
        if wrong:
            raise RuntimeError(f"the first wrong event is {wrong[0]}")
        return True
    except (RuntimeError, OSError, ValueError, TypeError, LookupError, subprocess.TimeoutExpired) as error:
        print(f"{name:18}FAILED: {error!r}", flush=True)
        for log in [peer.log, *([trial.agent.log] if trial else [])]:
            print(f"{log.name} ends with:\n{log.read_text(errors='replace')[-1500:]}", file=sys.stderr)
        return False
    finally:
        if trial:
            trial.agent.kill()
        peer.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "destinations", nargs="*", help=f"of {', '.join(DESTINATIONS)} (default: all that have a server)"
    )
    parser.add_argument("--tailfwd", metavar="COMMAND", required=True)
    for server in ("fluent-bit", "rsyslogd", "victoria-logs"):
        parser.add_argument(f"--{server}", metavar="COMMAND", dest=server)
    parser.add_argument("--lines", type=int, default=100_000)
    parser.add_argument("--rate", type=int, default=10_000, help="lines a second")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_intermixed_args()
    available = [name for name, (server, _) in DESTINATIONS.items() if vars(options)[server]]
    if not available or set(options.destinations) - set(available):
        parser.error("name the server of each destination, such as --rsyslogd /usr/sbin/rsyslogd")

    lines = [r | {"message": f'{r["method"]} "done"\n<13>second line'} for r in requests(options.lines, options.seed)]
    results = []
    for name in options.destinations or available:
        server, new_peer = DESTINATIONS[name]
        with tempfile.TemporaryDirectory(prefix="destinations-") as scratch:
            peer = new_peer(vars(options)[server], Path(scratch))
            results.append(is_delivered(name, options.tailfwd, peer, lines, options.rate))
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
