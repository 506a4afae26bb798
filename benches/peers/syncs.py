"""Compares a relay that syncs before each ack, as it does by default, with one that has `@type memory`."""

from __future__ import annotations

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import msgpack
from harness import Agent, free_port

RUNS, EVENT_BYTES = 3, 200
# Senders, messages of each, and events of each message.
CASES = [(1, 200, 10_000), (1, 2000, 100), (100, 100, 100)]
CONFIG = """
<source>
  @type forward
  bind 127.0.0.1
  port {port}
</source>
<match app>
  @type forward
  <server>
    host 127.0.0.1
    port {onward}
  </server>
  <buffer>
    @type memory
    flush_interval 1s
  </buffer>
</match>
"""
NEXT_HOP = "<source>\n@type forward\nbind 127.0.0.1\nport {port}\n</source>\n<match **>\n@type null\n</match>\n"


async def send(port: int, sender: int, messages: int, events: int) -> list[float]:
    """Returns how long each ack took."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    waits = []
    for number in range(messages):
        chunk = f"{sender}-{number}"
        entry = msgpack.packb([1_700_000_000, {"message": chunk.ljust(EVENT_BYTES)}])
        message, start = msgpack.packb(["app", entry * events, {"chunk": chunk}]), time.monotonic()
        writer.write(message)
        await reader.readexactly(len(msgpack.packb({"ack": chunk})))
        waits.append(time.monotonic() - start)
    writer.close()
    return waits


async def send_all(port: int, senders: int, messages: int, events: int) -> list[float]:
    waits = await asyncio.gather(*(send(port, sender, messages, events) for sender in range(senders)))
    return [wait for own in waits for wait in own]


def measure(command: str, folder: Path, case: tuple[int, int, int], is_synced: bool) -> tuple[float, float]:
    """Returns the relay's nanoseconds of CPU for each event, and the median milliseconds until an ack."""
    port, onward = free_port(), free_port()
    relay_config = CONFIG.format(port=port, onward=onward)
    agents = []
    try:
        for name, text in [
            ("next", NEXT_HOP.format(port=onward)),
            ("relay", relay_config.replace("@type memory", "") if is_synced else relay_config),
        ]:
            config = folder / name / "agent.conf"
            config.parent.mkdir()
            config.write_text(text)
            agents.append(Agent(command, config))
            agents[-1].wait_ready()
        before = agents[-1].cpu_seconds()
        waits = asyncio.run(send_all(port, *case))
        # The last chunk goes after its `flush_interval`.
        time.sleep(2)
        return (agents[-1].cpu_seconds() - before) * 1e9 / (len(waits) * case[2]), statistics.median(waits) * 1e3
    finally:
        for agent in agents:
            agent.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tailfwd", metavar="COMMAND", required=True)
    command = parser.parse_args().tailfwd
    for case in CASES:
        for is_synced in [False, True]:
            runs = []
            for _ in range(RUNS):
                with tempfile.TemporaryDirectory(prefix="syncs-") as folder:
                    runs.append(measure(command, Path(folder), case, is_synced))
            cpu, wait = map(statistics.median, zip(*runs, strict=True))
            buffer = "no @type" if is_synced else "@type memory"
            print(f"{case[0]} x {case[2]} events a message, {buffer}: {cpu:.0f} ns, ack after {wait:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
