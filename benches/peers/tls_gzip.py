"""The `tls-gzip` workload of run.py: the `raw` backlog, forwarded with TLS and gzip.

Each agent verifies the certificate and has its default gzip level. `bytes/line` is the size of the forward messages,
without the overhead of TLS.
"""

from __future__ import annotations

import contextlib
import gzip
import socket
import socketserver
import ssl
import threading
from dataclasses import replace
from pathlib import Path

import msgpack
from harness import UNPACK, self_signed_certificate
from measure import DISTINCT_LINES, Bench, Figures
from workloads import RAW


class TlsProxy(socketserver.ThreadingTCPServer):
    """Decrypts and decompresses messages for the sink, and passes its acks back."""

    daemon_threads = True

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            assert isinstance(self.server, TlsProxy)
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # An agent that is killed resets its connections.
            with (
                contextlib.suppress(ConnectionError, ssl.SSLEOFError),
                self.server.context.wrap_socket(self.request, server_side=True) as agent,
                socket.create_connection(("127.0.0.1", self.server.sink_port)) as sink,
            ):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                unpacker = msgpack.Unpacker(**UNPACK)
                while data := agent.recv(1 << 16):
                    self.server.read_sizes.append(len(data))
                    unpacker.feed(data)
                    for tag, entries, options in unpacker:
                        message = [tag, gzip.decompress(entries), {"chunk": options[b"chunk"].decode()}]
                        sink.sendall(msgpack.packb(message))
                        agent.sendall(sink.recv(256))

    def __init__(self, certificate: Path, key: Path):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(certificate, key)
        self.sink_port = 0
        self.read_sizes: list[int] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def route_to(self, sink_port: int) -> int:
        """Returns the proxy's own port."""
        self.sink_port = sink_port
        return self.server_address[1]


def measure(bench: Bench, name: str, lines: int) -> Figures:
    certificate, key = self_signed_certificate(bench.scratch)
    w = replace(
        RAW,
        link=f"transport tls\ntls_cert_path {certificate}\ncompress gzip",
        bit_link=f"tls on\n  tls.ca_file {certificate}\n  compress gzip",
    )
    with TlsProxy(certificate, key) as proxy:
        try:
            figures = bench.backlog(name, w, lines, proxy.route_to)
        finally:
            proxy.shutdown()
    return figures | {"bytes/line": sum(proxy.read_sizes) / (max(1, lines // DISTINCT_LINES) * DISTINCT_LINES)}
