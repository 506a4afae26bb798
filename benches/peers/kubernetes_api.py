"""A mock Kubernetes API server on loopback, with get, list and watch of pods and namespaces."""

from __future__ import annotations

import copy
import hashlib
import json
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

NODE = "node-1"
TOKEN = "token-of-the-mock"
KINDS = {"pods": "Pod", "namespaces": "Namespace"}

Resource = dict[str, Any]


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def uid(text: str) -> str:
    h = digest(text)
    return f"{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:32]}"


def namespace(name: str) -> Resource:
    labels = {"kubernetes.io/metadata.name": name}
    metadata = {"name": name, "uid": uid(name), "creationTimestamp": "2024-01-10T08:00:00Z", "labels": labels}
    return {"kind": "Namespace", "apiVersion": "v1", "metadata": metadata, "status": {"phase": "Active"}}


@dataclass
class Pod:
    """A pod with one container. Pods of one name differ in `serial`."""

    namespace: str
    name: str
    labels: dict[str, str] = field(default_factory=dict)
    serial: int = 0
    container: str = "app"
    restarts: int = 0

    @property
    def uid(self) -> str:
        return uid(f"{self.namespace}/{self.name}/{self.serial}")

    @property
    def container_id(self) -> str:
        return digest(f"{self.uid}/{self.restarts}")

    @property
    def link_name(self) -> str:
        """The name of the container's link in /var/log/containers."""
        return f"{self.name}_{self.namespace}_{self.container}-{self.container_id}.log"

    @property
    def log_name(self) -> str:
        """The path of the container's log within /var/log/pods."""
        return f"{self.namespace}_{self.name}_{self.uid}/{self.container}/{self.restarts}.log"

    def resource(self) -> Resource:
        image = f"registry.example/{self.container}"
        status: Resource = {
            "name": self.container,
            "image": f"{image}:1.4",
            "imageID": f"{image}@sha256:{digest(image)}",
            "containerID": f"containerd://{self.container_id}",
            "restartCount": self.restarts,
        }
        if self.restarts:
            previous = digest(f"{self.uid}/{self.restarts - 1}")
            status["lastState"] = {"terminated": {"containerID": f"containerd://{previous}", "exitCode": 1}}
        metadata = {"name": self.name, "namespace": self.namespace, "uid": self.uid, "labels": self.labels}
        return {
            "kind": "Pod",
            "apiVersion": "v1",
            "metadata": metadata | {"creationTimestamp": "2024-01-10T08:00:00Z"},
            "spec": {"nodeName": NODE, "containers": [{"name": self.container, "image": status["image"]}]},
            "status": {"phase": "Running", "podIP": "192.0.2.1", "containerStatuses": [status]},
        }


class Api(ThreadingHTTPServer):
    """Serves plain HTTP at `url` from `start` on. Requests need `TOKEN`, unless `token` is None."""

    request_queue_size = 256

    def __init__(self, token: str | None = TOKEN) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = token
        self.changed = threading.Condition()
        self.resources: dict[tuple[str, str | None, str], Resource] = {}
        self.history: list[Resource] = []  # a resourceVersion is a place in this list, from 1
        self.requests: list[str] = []

    def start(self) -> Api:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def stop(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):
            super().handle_error(request, client_address)

    def apply(self, change: str, resource: Resource) -> None:
        """`change` is ADDED, MODIFIED or DELETED."""
        resource = copy.deepcopy(resource)
        key = (resource["kind"], resource["metadata"].get("namespace"), resource["metadata"]["name"])
        with self.changed:
            resource["metadata"]["resourceVersion"] = str(len(self.history) + 1)
            self.history.append({"type": change, "object": resource})
            self.resources[key] = resource
            if change == "DELETED":
                del self.resources[key]
            self.changed.notify_all()

    def snapshot(self, kind: str, selector: str) -> tuple[list[Resource], int]:
        with self.changed:
            return [item for item in self.resources.values() if is_selected(item, kind, selector)], len(self.history)


def is_selected(resource: Resource, kind: str, selector: str) -> bool:
    fields = {"metadata.name": resource["metadata"]["name"], "spec.nodeName": resource.get("spec", {}).get("nodeName")}
    terms = (term.replace("==", "=").partition("=") for term in selector.split(",") if term)
    return resource["kind"] == kind and all(fields.get(name) == value for name, _, value in terms)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Api

    def log_request(self, code: Any = "-", size: Any = "-") -> None:
        self.server.requests.append(f"{code} {self.requestline}")

    def reply(self, body: Resource, code: int = 200) -> None:
        data = json.dumps(body).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def refuse(self, code: int, reason: str) -> None:
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure"}
        self.reply(status | {"message": reason, "reason": reason, "code": code}, code)

    def do_GET(self) -> None:
        if self.server.token is not None and self.headers.get("Authorization") != f"Bearer {self.server.token}":
            return self.refuse(401, "Unauthorized")
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        selector = query.get("fieldSelector", "")
        find = self.server.resources.get
        match url.path.strip("/").split("/"):
            case ["api", "v1", plural] if plural in KINDS and query.get("watch") in ("true", "1"):
                self.watch(KINDS[plural], selector, int(query.get("resourceVersion", 0)))
            case ["api", "v1", plural] if plural in KINDS:
                items, version = self.server.snapshot(KINDS[plural], selector)
                head = {"kind": f"{KINDS[plural]}List", "apiVersion": "v1"}
                self.reply(head | {"metadata": {"resourceVersion": str(version)}, "items": items})
            case ["api", "v1", "namespaces", name] if item := find(("Namespace", None, name)):
                self.reply(item)
            case ["api", "v1", "namespaces", space, "pods", name] if item := find(("Pod", space, name)):
                self.reply(item)
            case _:
                self.refuse(404, "NotFound")

    def watch(self, kind: str, selector: str, seen: int) -> None:
        """Ends when a write fails, because the client has gone."""
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        notices: list[Resource] = []
        if not seen:
            items, seen = self.server.snapshot(kind, selector)
            notices = [{"type": "ADDED", "object": item} for item in items]
        while True:
            for notice in notices:
                if is_selected(notice["object"], kind, selector):
                    line = json.dumps(notice).encode() + b"\n"
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            with self.server.changed:
                while len(self.server.history) <= seen:
                    self.server.changed.wait()
                notices, seen = self.server.history[seen:], len(self.server.history)
