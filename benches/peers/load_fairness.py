"""How long a healthy route's acks take while the other routes of its forward input are in trouble."""

from __future__ import annotations

import asyncio
import contextlib
import statistics
import time
from collections.abc import Iterator

from harness import free_port
from load_rig import Figure, Rig, forward_to, listener
from senders import Connection, forward_message

EVENTS, PAUSE_SECONDS = 100, 0.01
DEAD_SENDERS, FILTERED_SENDERS, SLOW_SENDERS = 32, 4, 16
SLOW_FILTER = """
function filter(tag, time, record)
  local sum = 0
  for number = 1, 400000 do sum = sum + number end
  return record
end
"""


async def flood(port: int, tag: str, events: int) -> None:
    """Sends as fast as the agent acknowledges, and connects again if it is turned away."""
    while True:
        with contextlib.suppress(RuntimeError, OSError), Connection(port) as connection:
            while True:
                await connection.forward(tag, events)
        await asyncio.sleep(0.5)


async def trickle(port: int) -> None:
    """Sends the first third of a message of 8 MB at once, and then 2 kB a second."""
    message = memoryview(b"".join(forward_message("trickle", 40_000, "slow")))
    with Connection(port) as connection:
        await connection.send([message[: len(message) // 3]])
        for start in range(len(message) // 3, len(message), 1000):
            await asyncio.sleep(0.5)
            await connection.send([message[start : start + 1000]])


async def ack_delays(port: int, seconds: float) -> list[float]:
    troubles = [flood(port, "dead", 1000) for _ in range(DEAD_SENDERS)]
    troubles += [flood(port, "filtered", 1000) for _ in range(FILTERED_SENDERS)]
    troubles += [trickle(port) for _ in range(SLOW_SENDERS)]
    tasks = [asyncio.create_task(trouble) for trouble in troubles]
    await asyncio.sleep(2)
    delays, deadline = [], time.monotonic() + seconds
    with Connection(port) as connection:
        while (began := time.monotonic()) < deadline:
            await asyncio.wait_for(connection.forward("healthy", EVENTS), 20)
            delays.append(1000 * (time.monotonic() - began))
            await asyncio.sleep(PAUSE_SECONDS)
    if any(task.done() for task in tasks):
        raise RuntimeError("a slow sender was disconnected")
    return delays


def fairness(rig: Rig) -> Iterator[Figure]:
    port, onward = free_port(), free_port()
    config = (
        listener("forward", port)
        + "<filter filtered>\n@type lua\npath slow.lua\n</filter>\n"
        + forward_to(free_port(), "dead", "<buffer>\ntotal_limit_size 1m\n</buffer>")
        + forward_to(onward, "healthy")
        + "<match **>\n@type null\n</match>\n"
    )
    with rig.folder() as folder, rig.sink(onward) as sink:
        (folder / "slow.lua").write_text(SLOW_FILTER)
        with rig.agent(folder, config) as agent:
            delays = sorted(asyncio.run(ack_delays(port, rig.scaled(10))))
            sink.wait_for(len(delays) * EVENTS, agent)
            sink.check_total(len(delays) * EVENTS, agent)
    name = "healthy route beside troubled ones"
    yield Figure(f"{name}: median ack", statistics.median(delays), "ms")
    yield Figure(f"{name}: p99 of {len(delays)} acks", delays[len(delays) * 99 // 100], "ms", at_most=100)
