"""Clients of the forward and HTTP inputs. They share their payloads, so that a large load costs little to send."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import struct
from collections.abc import Iterable
from typing import Self

import msgpack

EVENT_BYTES = 200
RECORD = {"message": "x" * (EVENT_BYTES - 17)}
ENTRY: bytes = msgpack.packb([1_700_000_000, RECORD])
BLOCK = memoryview(ENTRY * 5000)
# A relay that syncs a large message may take long to answer.
TIMEOUT_SECONDS = 120

Piece = bytes | memoryview


def forward_message(tag: str, events: int | bytes, chunk: str) -> list[Piece]:
    """The pieces of a PackedForward message that asks for an ack. `events` is a count of `ENTRY`, or packed entries."""
    size, block = (len(events), memoryview(events)) if isinstance(events, bytes) else (events * len(ENTRY), BLOCK)
    head = b"\x93" + msgpack.packb(tag) + struct.pack(">BI", 0xC6, size)
    body = [block[: size - start] for start in range(0, size, len(block))]
    return [head, *body, msgpack.packb({"chunk": chunk})]


class Connection:
    """A connection to a port on loopback."""

    def __init__(self, port: int):
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    async def send(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            await asyncio.get_running_loop().sock_sendall(self.socket, piece)

    async def receive_through(self, ending: bytes) -> bytes:
        received = b""
        while ending not in received:
            if not (more := await asyncio.get_running_loop().sock_recv(self.socket, 4096)):
                raise RuntimeError("the agent closed a connection without an answer")
            received += more
        return received

    async def forward(self, tag: str, events: int | bytes) -> None:
        """Sends one message, and waits for its ack."""
        chunk = os.urandom(12).hex()
        async with asyncio.timeout(TIMEOUT_SECONDS):
            await self.send(forward_message(tag, events, chunk))
            await self.receive_through(chunk.encode())


async def forward_at_once(port: int, senders: int, messages: int, events: int) -> int:
    """Has each sender send its messages in turn. Returns the number of events."""

    async def send(connection: Connection) -> None:
        with connection:
            for _ in range(messages):
                await connection.forward("app", events)

    await asyncio.gather(*[send(Connection(port)) for _ in range(senders)])
    return senders * messages * events


async def post_at_once(port: int, clients: int, body_bytes: int) -> int:
    """Has each client post one JSON array. Returns the number of events."""
    record = json.dumps(RECORD).encode()
    events = max(1, body_bytes // (len(record) + 1))
    body = b"[" + b",".join([record] * events) + b"]"
    head = f"POST /app HTTP/1.1\r\nHost: relay\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"

    async def post() -> None:
        with Connection(port) as connection:
            await connection.send([head.encode(), memoryview(body)])
            status = (await connection.receive_through(b"\r\n")).partition(b"\r\n")[0].decode()
        if status.split()[1] != "200":
            raise RuntimeError(f"a body was answered with {status}")

    async with asyncio.timeout(TIMEOUT_SECONDS):
        await asyncio.gather(*[post() for _ in range(clients)])
    return clients * events
