"""Posts requests that set every field of OTLP's protobuf classes to the URL that is the argument.

It prints each request as a line of JSON, in protobuf's own mapping.
"""

import itertools
import sys
from urllib.request import ProxyHandler, Request, build_opener

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

REQUESTS = {
    "logs": logs_service_pb2.ExportLogsServiceRequest,
    "metrics": metrics_service_pb2.ExportMetricsServiceRequest,
    "traces": trace_service_pb2.ExportTraceServiceRequest,
}
# Each choice of a `oneof` has its turn in one of this many requests.
ROUNDS = 10
numbers = itertools.count(1)


def scalar(field: FieldDescriptor) -> object:
    number = next(numbers)
    if field.enum_type:
        return number % len(field.enum_type.values)
    if field.type == field.TYPE_BYTES:
        return (number * 3**30).to_bytes(16 if field.name == "trace_id" else 8)
    return {
        field.CPPTYPE_BOOL: True,
        field.CPPTYPE_STRING: f'"é{number}"\n',
        field.CPPTYPE_DOUBLE: number + 0.25,
        field.CPPTYPE_INT32: -number,
        field.CPPTYPE_INT64: number - 2**63,
        field.CPPTYPE_UINT32: 2**32 - number,
        field.CPPTYPE_UINT64: 2**64 - number,
    }[field.cpp_type]


def fill(message: Message, turn: int) -> None:
    message.SetInParent()
    for field in message.DESCRIPTOR.fields:
        choices = field.containing_oneof.fields if field.containing_oneof else [field]
        # Only profiles have a table of strings.
        if field.name.endswith("_strindex") or choices[turn % len(choices)] != field:
            continue
        value = getattr(message, field.name)
        if field.message_type:
            fill(value.add() if field.is_repeated else value, 0 if field.name == "values" else turn)
        elif field.is_repeated:
            value.extend([scalar(field), scalar(field)])
        else:
            setattr(message, field.name, scalar(field))


def main(url: str) -> None:
    opener = build_opener(ProxyHandler({}))
    for (signal, request_class), turn in itertools.product(REQUESTS.items(), range(ROUNDS)):
        request = request_class()
        fill(request, turn)
        headers = {"Content-Type": "application/x-protobuf"}
        opener.open(Request(f"{url}/v1/{signal}", request.SerializeToString(), headers)).close()
        print(MessageToJson(request, indent=None))


if __name__ == "__main__":
    main(sys.argv[1])
