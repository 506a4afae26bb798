"""An OTLP/HTTP server on loopback that reads requests with OpenTelemetry's protobuf classes, and ends after a minute.

It prints its port, and then a line of JSON for each request: the content type, and the request as protobuf prints it.
"""

import base64
import gzip
import json
import signal
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

REQUESTS = {
    "/v1/logs": logs_service_pb2.ExportLogsServiceRequest,
    "/v1/metrics": metrics_service_pb2.ExportMetricsServiceRequest,
    "/v1/traces": trace_service_pb2.ExportTraceServiceRequest,
}
IDS = {"traceId", "spanId", "parentSpanId"}
ENUMS = {"severityNumber", "kind", "code", "aggregationTemporality"}


def from_otlp_json(fields: dict[str, Any]) -> dict[str, Any]:
    """Enforces the rules in which OTLP's JSON differs from protobuf's own mapping."""
    for name, value in fields.items():
        assert "_" not in name and (name not in ENUMS or isinstance(value, int)), (name, value)
    return fields | {name: base64.b64encode(bytes.fromhex(fields[name])).decode() for name in IDS & fields.keys()}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        content_type = self.headers["Content-Type"]
        request = REQUESTS[self.path]()
        if content_type == "application/json":
            ParseDict(json.loads(body, object_hook=from_otlp_json), request)
            answer = b"{}"
        else:
            request.ParseFromString(body)
            answer = b""
        with_unknown_fields = request.ByteSize()
        request.DiscardUnknownFields()
        assert request.ByteSize() == with_unknown_fields
        print(json.dumps([content_type, MessageToDict(request)]), flush=True)
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Only errors are logged."""


def main() -> None:
    signal.alarm(60)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
