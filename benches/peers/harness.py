"""An agent process and a forward server."""

from __future__ import annotations

import contextlib
import gzip
import itertools
import os
import shlex
import signal
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

READY_LINE = b"is now running"
UNPACK = {"raw": True, "strict_map_key": False, "max_buffer_size": 1 << 30}

# Below the kernel's ephemeral range, so that no outgoing connection takes a port before its listener does.
_ports = itertools.count(os.getpid() * 131)
# Abstract sockets that tell other runners on this machine which ports are spoken for.
_claims: list[socket.socket] = []


def free_port() -> int:
    """A loopback port that is free for both TCP and UDP."""
    while True:
        port = 10000 + next(_ports) % 22000
        _claims[:] = [*_claims[-200:], claim := socket.socket(socket.AF_UNIX)]
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp, contextlib.suppress(OSError):
            claim.bind(f"\0bench-port-{port}")
            tcp.bind(("127.0.0.1", port))
            udp.bind(("127.0.0.1", port))
            return port


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def self_signed_certificate(folder: Path) -> tuple[Path, Path]:
    """The files of a new certificate for 127.0.0.1 and of its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=peer -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return certificate, key


class Agent:
    """One run of `COMMAND -c CONFIG`, in a process group of its own, printing to a file."""

    def __init__(self, command: str, config: Path, args: list[str] | None = None):
        argv = shlex.split(command)
        if os.sep in argv[0]:
            argv[0] = os.path.abspath(argv[0])
        self.log = config.parent / ".agent.log"
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*argv, "-c", str(config), *(args or [])],
                cwd=config.parent,
                env={**os.environ, "TZ": "UTC", "XDG_STATE_HOME": str(config.parent / ".state")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def output(self) -> bytes:
        return self.log.read_bytes()[self._log_start :]

    def alive(self) -> bool:
        return self.process.poll() is None

    def wait_ready(self, seconds: float = 30, line: bytes = READY_LINE) -> bool:
        wait_for(lambda: line in self.output() or not self.alive(), seconds)
        return self.alive()

    def kill(self) -> None:
        descendants = self.pids()[1:]
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        for pid in descendants:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def pids(self) -> list[int]:
        """The agent and its descendants, parents first. A child may be in a process group of its own."""
        children: dict[int, list[int]] = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError, IndexError):
                children.setdefault(int(_stat(pid)[1]), []).append(pid)
        found = [self.process.pid]
        for pid in found:
            found.extend(children.get(pid, []))
        return found

    def ruby_child(self) -> int | None:
        """The innermost descendant that runs Ruby. Its name may be that of a script, so its executable decides."""
        for pid in reversed(self.pids()[1:]):
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/exe").readlink().name.startswith("ruby"):
                    return pid
        return None

    def cpu_seconds(self) -> float:
        return sum(map(cpu_seconds, self.pids()))

    def peak_rss_mib(self) -> float:
        return sum(memory_mib(pid, "VmHWM") for pid in self.pids())


def _stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the name."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def cpu_seconds(pid: int) -> float:
    """Time on a CPU, summed over all live threads and, to the clock tick, the threads and children that have ended."""
    with contextlib.suppress(OSError):
        user, system, *of_children = (int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in _stat(pid)[11:15])
        exact = sum(int(f.read_text().split()[0]) for f in Path(f"/proc/{pid}/task").glob("*/schedstat"))
        return max(user + system, exact / 1e9) + sum(of_children)
    return 0


def memory_mib(pid: int, field: str) -> float:
    """A field of /proc/PID/status, such as `VmRSS`."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024
    return 0


class Event(NamedTuple):
    tag: bytes
    seconds: int
    nanoseconds: int
    record: Any  # strings are bytes, whether they came as msgpack str or bin


class ForwardServer:
    """A forward-protocol receiver on loopback that keeps every event and acknowledges what asks for it."""

    def __init__(self, port: int | None = None):
        self.port = port or free_port()
        self.events: list[Event] = []
        self.errors: list[str] = []
        self._sockets: list[socket.socket] = []

    def start(self) -> ForwardServer:
        listener = socket.create_server(("127.0.0.1", self.port), backlog=512)
        self._sockets.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        return self

    def stop(self) -> None:
        while self._sockets:
            with self._sockets.pop(0) as sock, contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def on_message(self, connection: socket.socket, events: list[Event], chunk: bytes | None) -> None:
        """Override to misbehave."""
        self.events.extend(events)
        if chunk is not None:
            connection.sendall(msgpack.packb({"ack": chunk}, use_bin_type=False))

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                self._sockets.append(connection)
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        unpacker = msgpack.Unpacker(**UNPACK)
        try:
            with connection:
                while data := connection.recv(1 << 20):
                    unpacker.feed(data)
                    for message in unpacker:
                        if message is not None:
                            self.on_message(connection, *_decode(message))
        except OSError:
            pass
        except Exception as error:  # noqa: BLE001 - whatever the agent sent, it was not the protocol
            self.errors.append(repr(error))


def _decode(message: list[Any]) -> tuple[list[Event], bytes | None]:
    tag, body, *rest = message
    if isinstance(body, bytes | list):
        options = (rest[0] if rest else None) or {}
        entries = body if isinstance(body, list) else _unpack_entries(body, options)
    else:
        options = (rest[1] if len(rest) > 1 else None) or {}
        entries = [(body, rest[0])]
    events = [Event(tag, *event_time(when), record) for when, record in entries]
    if options.get(b"size", len(events)) not in (len(events), 0):
        raise ValueError(f"option size is {options[b'size']}, the message holds {len(events)} events")
    return events, options.get(b"chunk")


def _unpack_entries(packed: bytes, options: dict[bytes, Any]) -> Iterator[Any]:
    unpacker = msgpack.Unpacker(**UNPACK)
    unpacker.feed(data := gzip.decompress(packed) if options.get(b"compressed") == b"gzip" else packed)
    whole = 0
    for entry in unpacker:
        whole = unpacker.tell()
        yield entry
    if whole != len(data):
        raise ValueError("the message ends in part of an entry")


def event_time(when: Any) -> tuple[int, int]:
    if isinstance(when, list):  # Fluent Bit's [time, metadata]
        when = when[0]
    if isinstance(when, msgpack.ExtType):
        return struct.unpack(">II", when.data)
    return int(when), int(when % 1 * 1e9)
