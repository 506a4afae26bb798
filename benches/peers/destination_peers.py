"""The servers that destinations.py sends to, each on loopback, and how events are read back from them."""

from __future__ import annotations

import abc
import json
import re
import shlex
import socket
import subprocess
import urllib.request
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgpack
from harness import event_time, free_port, self_signed_certificate, wait_for
from workloads import Request

# A proxy from the environment must not get requests that are meant for loopback.
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Peer(abc.ABC):
    """A server that keeps what it receives in `folder`, also across a restart."""

    has_connections = True

    def __init__(self, command: str, folder: Path):
        self.command = shlex.split(command)
        self.folder = folder
        self.port = free_port()
        self.log = folder / "peer.log"
        self.stored = folder / "stored"
        self._process: subprocess.Popen[bytes] | None = None

    @abc.abstractmethod
    def configure(self) -> list[str]:
        """Writes the server's configuration, and returns its arguments."""

    @abc.abstractmethod
    def output(self) -> str:
        """The type and parameters of tailfwd's output."""

    @abc.abstractmethod
    def events(self) -> Iterator[Request]:
        """Each stored event as the line that it came from. What else the server has is checked here."""

    def progress(self) -> int:
        """A number that grows as events arrive."""
        return self.stored.stat().st_size if self.stored.exists() else 0

    def is_ready(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self) -> None:
        with self.log.open("ab") as log:
            process = subprocess.Popen(
                self.command + self.configure(), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._process = process
        if not wait_for(lambda: process.poll() is not None or self.is_ready(), 60) or process.poll() is not None:
            raise RuntimeError("the peer did not start")

    def stop(self) -> None:
        assert self._process
        self._process.terminate()
        if status := self._process.wait(60):
            raise RuntimeError(f"the peer exited with {status}")

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"the peer has {found!r} instead of {wanted!r}")


class FluentBit(Peer):
    """Writes what one input receives to a file, as msgpack."""

    input: str

    def configure(self) -> list[str]:
        (self.folder / "peer.conf").write_text(
            "[SERVICE]\n  flush 0.1\n  grace 2\n"
            f"[INPUT]\n  {self.input}\n  listen 127.0.0.1\n  port {self.port}\n"
            f"[OUTPUT]\n  name file\n  match *\n  path {self.folder}\n  file {self.stored.name}\n  format msgpack\n"
        )
        return ["-c", str(self.folder / "peer.conf")]

    def entries(self) -> Iterator[tuple[int, dict[str, Any], dict[str, Any]]]:
        """The time, the metadata and the record of each event."""
        with self.stored.open("rb") as file:
            for (when, metadata), record in msgpack.Unpacker(file):
                seconds = event_time(when)[0]
                # The times -1 and -2 mark the start and the end of a group.
                if 0 <= seconds < 2**32 - 2:
                    yield seconds, metadata, record


class FluentBitOtlp(FluentBit):
    input = "name opentelemetry\n  logs_body_key message"

    def __init__(self, command: str, folder: Path, content_type: str):
        super().__init__(command, folder)
        self.content_type = content_type

    def output(self) -> str:
        endpoint = f"endpoint http://127.0.0.1:{self.port}"
        return f"@type opentelemetry\n<http>\n{endpoint}\ncontent_type {self.content_type}\n</http>"

    def events(self) -> Iterator[Request]:
        for seconds, metadata, body in self.entries():
            otlp = metadata["otlp"]
            yield {"time": seconds, "level": otlp["severity_text"]} | otlp["attributes"] | body


class FluentBitHec(FluentBit):
    input = "name splunk\n  splunk_token trial"

    def output(self) -> str:
        return f"@type splunk_hec\nprotocol http\nhec_host 127.0.0.1\nhec_port {self.port}\nhec_token trial\nindex web"

    def events(self) -> Iterator[Request]:
        for _, _, record in self.entries():
            expect(record["index"], "web")
            # As in the gem, the event is the text that the formatter makes of the record.
            yield {"time": float(record["time"])} | json.loads(record["event"])


class Rsyslog(Peer):
    """Writes the parts that it finds in each message to a file, with tabs between them."""

    PARTS = ("protocol-version", "pri-text", "hostname", "programname", "timereported:::date-rfc3339", "msg")

    def __init__(self, command: str, folder: Path, transport: str, rfc: int):
        super().__init__(command, folder)
        self.transport = transport
        self.rfc = rfc
        self.has_connections = transport != "udp"
        self.certificate = self.key = Path()
        if transport == "tls":
            self.certificate, self.key = self_signed_certificate(folder)

    def configure(self) -> list[str]:
        address = f'address="127.0.0.1" port="{self.port}" ruleset="store"'
        listener = {
            "udp": f'module(load="imudp")\ninput(type="imudp" {address} rcvbufSize="4m")',
            "tcp": f'module(load="imtcp")\ninput(type="imtcp" {address})',
            "tls": f'global(defaultNetstreamDriverCAFile="{self.certificate}"'
            f' defaultNetstreamDriverCertFile="{self.certificate}" defaultNetstreamDriverKeyFile="{self.key}")\n'
            'module(load="imtcp" streamDriver.name="ossl" streamDriver.mode="1" streamDriver.authMode="anon")\n'
            f'input(type="imtcp" {address})',
        }[self.transport]
        template = "\\t".join(f"%{part}%" for part in self.PARTS)
        # Without a queue, rsyslog has nothing that it could discard when it shuts down.
        (self.folder / "peer.conf").write_text(
            f'{listener}\ntemplate(name="parts" type="string" string="{template}\\n")\n'
            'ruleset(name="store" queue.type="direct") {\n'
            f'action(type="omfile" file="{self.stored}" template="parts")\n}}\n'
            f'action(type="omfile" file="{self.log}")\n'
        )
        return ["-n", "-i", "NONE", "-f", str(self.folder / "peer.conf")]

    def is_ready(self) -> bool:
        return super().is_ready() if self.has_connections else f":{self.port:04X} " in Path("/proc/net/udp").read_text()

    def output(self) -> str:
        transport = f"tcp\ntls true\nca_file {self.certificate}" if self.transport == "tls" else self.transport
        return (
            f"@type remote_syslog\nhost 127.0.0.1\nport {self.port}\nprotocol {transport}\n"
            f"message_format rfc{self.rfc}\n"
            "hostname web1\nprogram shop\nfacility local3\nseverity info\n"
            "<inject>\ntime_key time\ntime_type unixtime\n</inject>\n<format>\n@type json\n</format>"
        )

    def events(self) -> Iterator[Request]:
        for line in self.stored.read_text().split("\n")[:-1]:
            *header, stamp, message = line.split("\t")
            expect(header, ["1" if self.rfc == 5424 else "0", "local3.info", "web1", "shop"])
            event = json.loads(message)
            # RFC 3164 has the time of sending.
            if self.rfc == 5424:
                expect(datetime.fromisoformat(stamp).timestamp(), event["time"])
            yield event


class VictoriaLogs(Peer):
    """Takes Loki's push API, and is read with its own query language."""

    def configure(self) -> list[str]:
        return [
            f"-httpListenAddr=127.0.0.1:{self.port}",
            f"-storageDataPath={self.stored}",
            "-retentionPeriod=100y",
            "-loki.disableMessageParsing",
        ]

    def output(self) -> str:
        return f'@type loki\nurl http://127.0.0.1:{self.port}/insert\nline_format json\nextra_labels {{"job":"shop"}}'

    def get(self, path: str) -> str:
        with HTTP.open(f"http://127.0.0.1:{self.port}{path}", timeout=60) as response:
            return str(response.read().decode())

    def progress(self) -> int:
        return sum(map(int, re.findall(r"^vl_rows_ingested_total\S* (\d+)", self.get("/metrics"), re.MULTILINE)))

    def events(self) -> Iterator[Request]:
        self.get("/internal/force_flush")
        for row in map(json.loads, self.get("/select/logsql/query?query=*").split("\n")[:-1]):
            expect(row["_stream"], '{job="shop"}')
            yield {"time": datetime.fromisoformat(row["_time"]).timestamp()} | json.loads(row["_msg"])
