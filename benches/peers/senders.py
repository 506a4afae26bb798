"""Has 1,000 connections send to a relay at once, and reports the relay's peak memory."""

from __future__ import annotations

import argparse
import asyncio
import resource
import socket
import tempfile
import threading
from collections import Counter
from pathlib import Path

import msgpack
from harness import Agent, Event, ForwardServer, free_port, wait_for

SENDERS, EVENT_BYTES = 1000, 1000
# Messages of each sender, events of each message, and the buffer.
CASES = [(5, 20, "memory"), (1, 200, "memory"), (1, 200, "file"), (1, 1000, "file")]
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
    @type {buffer}
    flush_interval 1s
    {path}
  </buffer>
</match>
"""


class Receiver(ForwardServer):
    """Counts the events of each message."""

    def __init__(self) -> None:
        super().__init__()
        self.counts: Counter[int] = Counter()
        self.lock = threading.Lock()

    def on_message(self, connection: socket.socket, events: list[Event], chunk: bytes | None) -> None:
        with self.lock:
            self.counts.update(event.record[b"message"] for event in events)
        super().on_message(connection, [], chunk)


async def send(port: int, numbers: range, events: int, all_connected: asyncio.Barrier) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    await all_connected.wait()
    for number in numbers:
        entry = msgpack.packb([1_700_000_000, {"message": number, "text": "x" * EVENT_BYTES}])
        writer.write(msgpack.packb(["app", entry * events, {"chunk": str(number)}]))
        await reader.readexactly(len(msgpack.packb({"ack": str(number)})))
    writer.close()


async def send_all(port: int, messages: int, events: int) -> None:
    all_connected = asyncio.Barrier(SENDERS)
    shares = (range(sender * messages, (sender + 1) * messages) for sender in range(SENDERS))
    await asyncio.gather(*(send(port, numbers, events, all_connected) for numbers in shares))


def peak_mib(command: str, folder: Path, messages: int, events: int, buffer: str) -> float:
    receiver, port, config = Receiver(), free_port(), folder / "agent.conf"
    path = "path buffer" if buffer == "file" else ""
    config.write_text(CONFIG.format(port=port, onward=receiver.start().port, buffer=buffer, path=path))
    agent, expected = Agent(command, config), Counter(dict.fromkeys(range(SENDERS * messages), events))
    try:
        agent.wait_ready()
        asyncio.run(send_all(port, messages, events))
        if not wait_for(lambda: receiver.counts.copy() == expected, 120):
            raise RuntimeError("events were lost or repeated")
        return agent.peak_rss_mib()
    finally:
        agent.kill()
        receiver.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tailfwd", metavar="COMMAND", required=True)
    command = parser.parse_args().tailfwd
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for messages, events, buffer in CASES:
        with tempfile.TemporaryDirectory(prefix="senders-") as folder:
            peak = peak_mib(command, Path(folder), messages, events, buffer)
        print(f"{messages} of {events * EVENT_BYTES // 1000} kB, {buffer} buffer: {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
