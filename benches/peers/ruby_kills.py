"""Kills tailfwd's Ruby child again and again under load, and accounts for every tailed line."""

from __future__ import annotations

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from harness import Agent, wait_for
from load_rig import STALL_SECONDS, shut_down
from ruby_workloads import add_agent_options, agent_commands, masked, parsed
from workloads import Request, app_line, requests

TICK = 0.01
RESTART_SECONDS = 120
# The short intervals keep the output writing, so that kills also hit its writes.
CONFIG = """
<source>
  @type tail
  path in.log
  pos_file pos
  read_from_head true
  tag app
  <parse>
    @type app_log
  </parse>
</source>
<filter app>
  @type mask_address
</filter>
<match app>
  @type append_json
  path out.json
  <buffer>
    flush_interval 0.1s
    flush_thread_interval 0.1
    retry_max_interval 1s
  </buffer>
</match>
"""


class Lines:
    """Writes numbered lines to the log, and counts how often each is in the output."""

    def __init__(self, folder: Path, seed: int):
        self.log = folder / "in.log"
        self.output = folder / "out.json"
        self.written = 0
        self.arrivals: Counter[int] = Counter()
        self.wrong = 0
        self._requests = requests(1000, seed)
        self._read_bytes = 0
        self.log.touch()
        self.output.touch()

    def request(self, number: int) -> Request:
        return self._requests[number % len(self._requests)] | {"path": f"/orders/{number}"}

    def write_until(self, stop: threading.Event, rate: int) -> None:
        began = time.monotonic()
        with self.log.open("ab", buffering=0) as log:
            while not stop.wait(TICK):
                due = int((time.monotonic() - began) * rate)
                log.write("".join(app_line(self.request(n)) + "\n" for n in range(self.written, due)).encode())
                self.written = due

    def count_new_arrivals(self) -> int:
        """Returns the number of lines that have not arrived yet."""
        with self.output.open("rb") as output:
            output.seek(self._read_bytes)
            for line in output:
                if not line.endswith(b"\n"):
                    break
                self._read_bytes += len(line)
                # A kill can leave part of a record, and the next write continues that line.
                record = json.loads(line[line.rindex(b"{") :])
                number = int(record["path"].rpartition("/")[2])
                if number < self.written and record == masked(parsed(self.request(number))):
                    self.arrivals[number] += 1
                else:
                    self.wrong += 1
        return self.written - len(self.arrivals)

    def wait_for_arrivals(self, agent: Agent) -> None:
        """Returns once all have arrived, or none has for a long time."""
        missing = self.count_new_arrivals()
        deadline = time.monotonic() + STALL_SECONDS
        while missing and agent.alive() and time.monotonic() < deadline:
            time.sleep(0.2)
            if (latest := self.count_new_arrivals()) < missing:
                missing = latest
                deadline = time.monotonic() + STALL_SECONDS


def next_child(agent: Agent, killed: int | None) -> int:
    deadline = time.monotonic() + RESTART_SECONDS
    while agent.alive() and time.monotonic() < deadline:
        if (child := agent.ruby_child()) and child != killed:
            return child
        time.sleep(TICK)
    raise RuntimeError("no Ruby child was started" if agent.alive() else "the agent has exited")


def kill_children(agent: Agent, output: Path, kills: int, rng: random.Random) -> int:
    """Returns how many of them had written events. The others may have been killed while they were starting."""
    child = None
    writers = 0
    for _ in range(kills):
        child = next_child(agent, child)
        size = output.stat().st_size
        time.sleep(rng.uniform(0.2, 1.5))
        if agent.ruby_child() != child:
            raise RuntimeError("the child exited before it was killed")
        os.kill(child, signal.SIGKILL)
        writers += output.stat().st_size > size
    return writers


def dead_letters(tailfwd: str, agent: Agent) -> int:
    command = [tailfwd, "status", "--json", "--pid", str(agent.process.pid)]
    status = subprocess.run(command, capture_output=True, text=True, check=False)
    if not status.stdout:
        raise RuntimeError(f"`status` failed: {status.stderr.strip()}")
    plugins = json.loads(status.stdout)["plugins"]
    return sum(plugin["events"]["received" if plugin["id"] == "rejected" else "set_aside"] for plugin in plugins)


def trial(agent: Agent, lines: Lines, options: argparse.Namespace) -> bool:
    if not agent.wait_ready(RESTART_SECONDS):
        raise RuntimeError("the agent did not start")
    stop = threading.Event()
    writer = threading.Thread(target=lines.write_until, args=(stop, options.rate))
    writer.start()
    try:
        if not wait_for(lambda: lines.output.stat().st_size, STALL_SECONDS):
            raise RuntimeError("no line arrived before the first kill")
        writers = kill_children(agent, lines.output, options.kills, random.Random(options.seed))
    finally:
        stop.set()
        writer.join()
    print(f"{lines.written:,} lines; {options.kills} kills, {writers} of a child that had written events", flush=True)
    lines.wait_for_arrivals(agent)
    try:
        dead = dead_letters(options.tailfwd, agent)
        # The shutdown flushes any duplicates that are still buffered.
        shut_down(agent)
    finally:
        missing = lines.count_new_arrivals()
        duplicated = sum(count > 1 for count in lines.arrivals.values())
        print(f"missing: {missing:,}; duplicated: {duplicated:,}; wrong: {lines.wrong:,}")
    print(f"dead letters: {dead:,}")
    return missing == lines.wrong == dead == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_agent_options(parser)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--rate", type=int, default=5000, help="lines a second")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kills-") as scratch:
        folder = Path(scratch)
        lines = Lines(folder, options.seed)
        (folder / "agent.conf").write_text(CONFIG)
        agent = Agent(agent_commands(options)["tailfwd"], folder / "agent.conf")
        try:
            if trial(agent, lines, options):
                return 0
        except RuntimeError as error:
            print(f"FAILED: {error}", file=sys.stderr)
        finally:
            agent.kill()
        print(f"The agent's log ends with:\n{agent.output()[-2000:].decode(errors='replace')}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
