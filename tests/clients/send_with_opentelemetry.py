"""Sends a span, a log record inside it and two metrics with the OpenTelemetry SDK, to the URL that is the argument."""

import sys

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import SpanKind


class FixedIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return 0x0AF7651916CD43DD8448EB211C80319C

    def generate_span_id(self) -> int:
        return 0xB7AD6B7169203331


def main(url: str) -> None:
    resource = Resource({"service.name": "shop"})
    logs = LoggerProvider(resource)
    log_exporter = OTLPLogExporter(f"{url}/v1/logs", compression=Compression.Gzip)
    logs.add_log_record_processor(SimpleLogRecordProcessor(log_exporter))
    traces = TracerProvider(resource=resource, id_generator=FixedIds())
    traces.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    metrics = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter(f"{url}/v1/metrics"))], resource)

    with traces.get_tracer("test").start_as_current_span("checkout", kind=SpanKind.SERVER):
        logs.get_logger("test").emit(
            timestamp=1_700_000_000_250_000_000,
            severity_number=SeverityNumber.WARN,
            body="zoë's cart is empty",
            attributes={"items": 0},
        )
    meter = metrics.get_meter("test")
    meter.create_counter("orders").add(3)
    meter.create_histogram("latency").record(7.5)
    for provider in (logs, traces, metrics):
        provider.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
