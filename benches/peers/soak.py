"""Runs the agent through rotations, outages, reloads and bad lines, and accounts for every line."""

from __future__ import annotations

import argparse
import itertools
import os
import random
import signal
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Agent, Event, ForwardServer, wait_for

FILES, KEPT_ROTATIONS, LINES_EACH_TICK, TICK = 4, 10, 100, 0.1
CONFIG = """
<source>
  @type tail
  path in/*.log
  pos_file pos
  read_from_head true
  emit_unmatched_lines true
  refresh_interval {refresh}
  tag app.*
  <parse>
    @type json
  </parse>
</source>
<filter app.**>
  @type record_transformer
  <record>
    reloads {reloads}
  </record>
</filter>
<match app.**>
  @type forward
  <server>
    host 127.0.0.1
    port {port}
  </server>
  <buffer>
    flush_interval 1s
    retry_max_interval 2s
  </buffer>
</match>
"""


class Receiver(ForwardServer):
    """Counts how often each line has come."""

    def __init__(self, lines: int):
        super().__init__()
        self.counts = bytearray(lines)

    def on_message(self, connection: socket.socket, events: list[Event], chunk: bytes | None) -> None:
        for event in events:
            number = event.record[b"n"] if b"n" in event.record else int(event.record[b"unmatched_line"].split()[0])
            self.counts[number] += 1
        super().on_message(connection, [], chunk)


def line(number: int) -> bytes:
    return b"%d \xff{bad\n" % number if number % 97 == 0 else b'{"n":%d,"text":"%s"}\n' % (number, b"x" * (number % 300))


def rotate(log: Path) -> None:
    names = [log, *(log.with_suffix(f".log.{age}") for age in range(1, KEPT_ROTATIONS + 1))]
    for newer, older in reversed(list(itertools.pairwise(names))):
        if newer.exists():
            newer.rename(older)


def usage(agent: Agent) -> tuple[float, int]:
    """Its own memory in MiB, and its descriptors."""
    process = Path(f"/proc/{agent.process.pid}")
    return int((process / "status").read_text().split("RssAnon:")[1].split()[0]) / 1024, len(os.listdir(process / "fd"))


def soak(command: str, folder: Path, ticks: int) -> bool:
    receiver, rng = Receiver(ticks * LINES_EACH_TICK), random.Random(1)
    logs, config = [folder / f"in/{n}.log" for n in range(FILES)], folder / "agent.conf"
    (folder / "in").mkdir()
    config.write_text(CONFIG.format(refresh=5, reloads=0, port=receiver.start().port))
    agent, began, samples = Agent(command, config), time.monotonic(), []
    rotations = outages = reloads = 0
    try:
        agent.wait_ready()
        for tick in range(ticks):
            time.sleep(max(0, began + tick * TICK - time.monotonic()))
            with rng.choice(logs).open("ab") as log:
                log.write(b"".join(map(line, range(tick * LINES_EACH_TICK, (tick + 1) * LINES_EACH_TICK))))
            if rng.random() < TICK / 10:
                rotate(rng.choice(logs))
                rotations += 1
            if rng.random() < TICK / 45:
                reloads += 1
                config.write_text(CONFIG.format(refresh=5 + reloads // 2 % 2, reloads=reloads, port=receiver.port))
                agent.process.send_signal(signal.SIGHUP)
            if tick % 1200 == 600:
                receiver.stop()
                outages += 1
            elif tick % 1200 == 900:
                receiver.start()
            if tick % 50 == 0:
                samples.append(usage(agent))
        wait_for(lambda: 0 not in receiver.counts, 60)
    finally:
        agent.kill()
    lost, repeated = receiver.counts.count(0), sum(count > 1 for count in receiver.counts)
    print(f"{len(receiver.counts):,} lines, {rotations} rotations, {outages} outages, {reloads} reloads")
    print(f"lost: {lost}; repeated: {repeated}")
    for sixth in range(6):
        memory, descriptors = zip(*samples[sixth * len(samples) // 6 : (sixth + 1) * len(samples) // 6], strict=True)
        print(
            f"sixth {sixth + 1}: median {statistics.median(memory):.1f} MiB, peak {max(memory):.1f} MiB,"
            f" median {statistics.median(descriptors):.0f} descriptors, peak {max(descriptors)}"
        )
    return lost == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tailfwd", metavar="COMMAND", required=True)
    parser.add_argument("--minutes", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        return 0 if soak(options.tailfwd, Path(folder), round(options.minutes * 60 / TICK)) else 1


if __name__ == "__main__":
    sys.exit(main())
