"""What the trials of load.py share: their figures, a receiver that counts, and an agent in a folder of its own."""

from __future__ import annotations

import contextlib
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import Agent
from measure import DISTINCT_LINES, build_sink
from workloads import requests

# A delivery has failed if no event arrives for this long.
STALL_SECONDS = 60


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    def is_missed(self) -> bool:
        is_over = self.at_most is not None and self.value > self.at_most
        return is_over or (self.at_least is not None and self.value < self.at_least)

    def __str__(self) -> str:
        bounds = {"at most": self.at_most, "at least": self.at_least}
        goal = ", ".join(f"{words} {bound:g}" for words, bound in bounds.items() if bound is not None)
        verdict = f"{'MISSED' if self.is_missed() else 'met'}: {goal}" if goal else ""
        return f"{self.name:68}{self.value:>12,.{0 if self.value > 99 else 2}f} {self.unit:8}{verdict}".rstrip()


class Sink:
    """A forward server that acknowledges and counts events."""

    def __init__(self, process: subprocess.Popen[str]):
        self._process = process

    def count(self) -> int:
        assert self._process.stdin and self._process.stdout
        print(file=self._process.stdin, flush=True)
        return int(self._process.stdout.readline())

    def wait_for(self, events: int, agent: Agent, flushes: bool = True) -> None:
        """With `flushes`, the agent is told to flush whenever the count stands still, to cut its waits short."""
        count, moved_at, flushed_at = 0, time.monotonic(), 0.0
        while (latest := self.count()) < events:
            now = time.monotonic()
            if latest > count:
                count, moved_at = latest, now
            if not agent.alive() or now > moved_at + STALL_SECONDS:
                raise RuntimeError(f"{count:,} of {events:,} events arrived")
            if flushes and now > max(moved_at + 0.2, flushed_at + 1):
                agent.process.send_signal(signal.SIGUSR1)
                flushed_at = now
            time.sleep(0.05)

    def check_total(self, events: int, agent: Agent) -> None:
        """Shuts the agent down first, which makes it send any duplicates that it still has."""
        shut_down(agent)
        if (count := self.count()) != events:
            raise RuntimeError(f"{count:,} events arrived instead of {events:,}")


class Rig:
    def __init__(self, binary: Path, scratch: Path, scale: float, runs: int):
        self.binary, self.scratch, self.scale, self.runs = binary.resolve(), scratch, scale, runs
        self.requests = requests(DISTINCT_LINES, seed=1)
        self._sink_program = build_sink(scratch)

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.scale))

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.scratch) as temporary:
            yield Path(temporary)

    @contextlib.contextmanager
    def sink(self, port: int) -> Iterator[Sink]:
        pipe = subprocess.PIPE
        with subprocess.Popen([self._sink_program, str(port)], stdin=pipe, stdout=pipe, text=True) as process:
            try:
                if not process.stdout or not process.stdout.readline():
                    raise RuntimeError("the receiver did not start")
                yield Sink(process)
            finally:
                process.kill()

    @contextlib.contextmanager
    def agent(self, folder: Path, config: str, wrapper: str = "") -> Iterator[Agent]:
        """A running agent. `wrapper` is a command such as `taskset`, which then executes it."""
        (folder / "agent.conf").write_text(config)
        agent = Agent(f"{wrapper} {shlex.quote(str(self.binary))}", folder / "agent.conf")
        try:
            if not agent.wait_ready(120):
                raise RuntimeError("the agent did not start")
            yield agent
        except (RuntimeError, OSError) as error:
            last_line = agent.output().strip().rpartition(b"\n")[2][-200:].decode(errors="replace")
            state = "is running" if agent.alive() else f"has exited with {agent.process.returncode}"
            raise RuntimeError(f"{str(error) or type(error).__name__}; the agent {state}: {last_line}") from error
        finally:
            agent.kill()


def shut_down(agent: Agent) -> None:
    agent.process.terminate()
    try:
        if agent.process.wait(120) != 0:
            raise RuntimeError("the shutdown failed")
    except subprocess.TimeoutExpired as error:
        raise RuntimeError("the shutdown did not end") from error


def listener(plugin: str, port: int) -> str:
    return f"<source>\n@type {plugin}\nbind 127.0.0.1\nport {port}\n</source>\n"


def forward_to(port: int, pattern: str = "**", extra: str = "") -> str:
    return f"<match {pattern}>\n@type forward\n<server>\nhost 127.0.0.1\nport {port}\n</server>\n{extra}\n</match>\n"
