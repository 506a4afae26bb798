#!/usr/bin/env python3
"""Checks that every line of a Kubernetes node arrives whole, with its own pod's metadata, in under 64 MiB.

    benches/peers/kubernetes_node.py target/release/tailfwd

110 pods write CRI lines into folders that are laid out and rotated as kubelet does it. Pods are replaced, some under
the same name, and containers restart. The destination has an outage, during which the agent is killed. While the agent
is down, pods are deleted from the API server. No kubelet runs, and the API server is a mock.
"""

from __future__ import annotations

import argparse
import gzip
import os
import random
import shutil
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness import Agent, Event, ForwardServer, memory_mib, wait_for
from kubernetes_api import NODE, TOKEN, Api, Pod, namespace, uid

PODS = 110
NAMESPACES = ["billing", "kube-system", "search", "shop", "staging", "web"]
MEMORY_LIMIT_MIB = 64
PIECE = 16 << 10
# kubelet's defaults, except that a log is rotated at a smaller size.
ROTATION_PERIOD = 10
ROTATION_SIZE = 32 << 10
MAX_FILES = 5

# The schedule, in seconds.
TICK = 0.1
OUTAGE, KILL, RESTART, RECOVERY, END = 15, 35, 47, 55, 70
# No agent can read a log that is deleted while it is down, or know a pod that came and went in that time.
NOTICE = 5

CONFIG = """
<source>
  @type tail
  path {folder}/containers/*.log
  pos_file {folder}/containers.pos
  read_from_head true
  tag kubernetes.*
  <parse>
    @type cri
  </parse>
</source>
<filter kubernetes.**>
  @type concat
  key message
  partial_key logtag
  partial_value P
  stream_identity_key stream
  separator ""
</filter>
<filter kubernetes.**>
  @type kubernetes_metadata
  kubernetes_url {api}/api
  bearer_token_file {folder}/token
  secret_dir {folder}/no-secrets
</filter>
<match kubernetes.**>
  @type forward
  require_ack_response true
  <server>
    host 127.0.0.1
    port {port}
  </server>
  <buffer>
    flush_interval 1
    retry_max_interval 2
  </buffer>
</match>
"""


def text_of(container: int, number: int, length: int) -> bytes:
    """Every part of a line depends on its numbers, so that a piece of another line is noticed."""
    unit = b"%d %d %d;" % (container, number, length)
    return (unit * (length // len(unit) + 1))[:length]


class Container:
    """One run of a pod's container, and its log files."""

    def __init__(self, number: int, pod: Pod, folder: Path, now: float, rng: random.Random):
        self.number = number
        self.pod = pod
        self.started = now
        self.rng = rng
        self.lines = 0
        self.lines_per_tick = 20 if number % 20 == 0 else 2
        self.rotation_due = now + rng.uniform(0, ROTATION_PERIOD)
        self.unwritten: dict[bytes, bytes] = {b"stdout": b"", b"stderr": b""}
        self.path = folder / "pods" / pod.log_name
        self.link = folder / "containers" / pod.link_name
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        self.link.symlink_to(self.path)

    def write(self, count: int) -> None:
        """Writes up to `count` pieces. The rest of a long line follows at the next call."""
        stamp = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z").encode()
        with self.path.open("ab") as file:
            for _ in range(count):
                stream = self.rng.choice([b"stdout", b"stderr"])
                if not self.unwritten[stream]:
                    length = self.rng.randint(PIECE, 4 * PIECE) if self.rng.random() < 0.005 else 150
                    self.unwritten[stream] = text_of(self.number, self.lines, length)
                    self.lines += 1
                piece, self.unwritten[stream] = self.unwritten[stream][:PIECE], self.unwritten[stream][PIECE:]
                file.write(b"%s %s %s %s\n" % (stamp, stream, b"P" if self.unwritten[stream] else b"F", piece))

    def exit(self) -> None:
        while any(self.unwritten.values()):
            self.write(1)

    def rotate_if_due(self, now: float) -> bool:
        if now < self.rotation_due:
            return False
        self.rotation_due = now + ROTATION_PERIOD
        if self.path.stat().st_size < ROTATION_SIZE:
            return False
        for index, old in enumerate(sorted(self.path.parent.glob(f"{self.path.name}.*"), reverse=True)):
            if index >= MAX_FILES - 2:
                old.unlink()
            elif old.suffix != ".gz":
                Path(f"{old}.tmp").write_bytes(gzip.compress(old.read_bytes(), 1))
                Path(f"{old}.tmp").rename(f"{old}.gz")
                old.unlink()
        self.path.rename(f"{self.path}.{datetime.now(UTC):%Y%m%d-%H%M%S}")
        self.path.touch()
        return True


class Node:
    """Plays the parts of kubelet, the runtime and the controllers."""

    def __init__(self, folder: Path, api: Api, seed: int):
        self.folder = folder
        self.api = api
        self.rng = random.Random(seed)
        self.containers: list[Container] = []
        self.running: list[Container] = []
        self.deleted: list[tuple[float, Pod]] = []
        self.counts: Counter[str] = Counter()
        (folder / "containers").mkdir()
        for name in NAMESPACES:
            api.apply("ADDED", namespace(name))
        for _ in range(PODS):
            self.add_pod(0)

    def add_pod(self, now: float, namesake: Pod | None = None) -> None:
        serial = len(self.containers)
        space, name = (
            (namesake.namespace, namesake.name) if namesake else (self.rng.choice(NAMESPACES), f"pod-{serial}")
        )
        self.run("ADDED", Pod(space, name, {"app": name, "revision": str(serial)}, serial), now)

    def run(self, change: str, pod: Pod, now: float) -> None:
        """As on a node, the container logs before the pod's status has its id."""
        if change == "ADDED":
            self.api.apply(change, pod.resource() | {"status": {"phase": "Pending"}})
        container = Container(len(self.containers), pod, self.folder, now, self.rng)
        self.containers.append(container)
        self.running.append(container)
        container.write(1)
        self.api.apply("MODIFIED", pod.resource())

    def replace_one(self, now: float) -> None:
        known_until = KILL if KILL <= now < RESTART + NOTICE else now
        old = self.rng.choice([one for one in self.running if one.started <= known_until - NOTICE])
        old.exit()
        self.running.remove(old)
        kind = self.rng.choice(["container restarts", "pods recreated", "pods replaced", "pods replaced"])
        self.counts[kind] += 1
        if kind == "container restarts":
            return self.run("MODIFIED", replace(old.pod, restarts=old.pod.restarts + 1), now)
        self.api.apply("DELETED", old.pod.resource())
        self.deleted.append((now + self.rng.uniform(0, 3), old.pod))
        self.add_pod(now, old.pod if kind == "pods recreated" else None)

    def remove_logs(self, now: float) -> None:
        for pod in [pod for due, pod in self.deleted if due <= now]:
            containers = [one for one in self.containers if one.pod.uid == pod.uid]
            is_folder_first = self.rng.random() < 0.5
            if is_folder_first:
                shutil.rmtree(containers[0].path.parents[1])
            for container in containers:
                container.link.unlink()
            if not is_folder_first:
                shutil.rmtree(containers[0].path.parents[1])
        self.deleted = [(due, pod) for due, pod in self.deleted if due > now]

    def tick(self, now: float) -> None:
        for container in self.running:
            container.write(container.lines_per_tick)
            self.counts["rotations"] += container.rotate_if_due(now)
        if now > NOTICE and self.rng.random() < 2 * TICK:
            self.replace_one(now)
        if not KILL - NOTICE <= now < RESTART + NOTICE:
            self.remove_logs(now)


class Checker(ForwardServer):
    """Judges each event as it arrives."""

    def __init__(self, node: Node):
        super().__init__()
        self.node = node
        self.lock = threading.Lock()
        self.arrivals: Counter[tuple[int, int]] = Counter()
        self.wrong: list[str] = []

    def on_message(self, connection: socket.socket, events: list[Event], chunk: bytes | None) -> None:
        with self.lock:
            for event in events:
                if fault := self.judge(event.record):
                    self.wrong.append(f"{fault}: {event.tag.decode().rpartition('.containers.')[2]}")
        super().on_message(connection, [], chunk)

    def judge(self, record: dict[bytes, Any]) -> str | None:
        line = record.get(b"message", b"")
        try:
            container, number, length = map(int, line.partition(b";")[0].split())
        except ValueError:
            return "a piece of a line"
        if length != len(line) or line != text_of(container, number, length):
            return "a piece of a line"
        self.arrivals[container, number] += 1
        pod = self.node.containers[container].pod
        metadata = record.get(b"kubernetes", {}) | record.get(b"docker", {})
        expected = {
            b"pod_name": pod.name.encode(),
            b"namespace_name": pod.namespace.encode(),
            b"container_id": pod.container_id.encode(),
            b"pod_id": pod.uid.encode(),
            b"labels": {key.encode(): value.encode() for key, value in pod.labels.items()},
            b"namespace_id": uid(pod.namespace).encode(),
        }
        return next(
            (f"{key.decode()} is {metadata.get(key)!r}" for key in expected if metadata.get(key) != expected[key]), None
        )


def start(command: str, folder: Path) -> Agent:
    agent = Agent(command, folder / "agent.conf")
    if not agent.wait_ready():
        sys.exit(f"the agent did not start:\n{agent.output().decode(errors='replace')}")
    return agent


def leftovers(agent: Agent, folder: Path) -> tuple[int, int]:
    """The positions and the open files of logs that are gone."""
    paths = [line.partition("\t")[0] for line in (folder / "containers.pos").read_text().splitlines()]
    targets = [os.path.realpath(link) for link in Path(f"/proc/{agent.process.pid}/fd").glob("*")]
    positions = sum(path.startswith("/") and not os.path.exists(path) for path in paths)
    return positions, sum("/pods/" in target and target.endswith("(deleted)") for target in targets)


def play(command: str, folder: Path, api: Api, seed: int) -> bool:
    node = Node(folder, api, seed)
    checker = Checker(node)
    (folder / "token").write_text(TOKEN)
    (folder / "agent.conf").write_text(CONFIG.format(folder=folder, api=api.url, port=checker.port))
    checker.start()
    agent = start(command, folder)
    peaks = []
    try:
        began = time.monotonic()
        for tick in range(round(END / TICK)):
            now = round(tick * TICK, 3)
            time.sleep(max(0, began + now - time.monotonic()))
            if now == OUTAGE:
                checker.stop()
            elif now == KILL:
                peaks.append(agent.peak_rss_mib())
                agent.kill()
            elif now == RESTART:
                agent = start(command, folder)
            elif now == RECOVERY:
                checker.start()
            node.tick(now)
        for container in node.running:
            container.exit()
        node.remove_logs(float("inf"))
        written = sum(container.lines for container in node.containers)
        wait_for(lambda: len(checker.arrivals) >= written, 30)
        wait_for(lambda: leftovers(agent, folder) == (0, 0), 15)
        positions, descriptors = leftovers(agent, folder)
        mapped = memory_mib(agent.process.pid, "RssFile")
        peaks.append(agent.peak_rss_mib())
    finally:
        agent.kill()
        checker.stop()

    missing = written - len(checker.arrivals)
    duplicates = checker.arrivals.total() - len(checker.arrivals)
    print(
        f"{written} lines of {len(node.containers)} containers;",
        ", ".join(f"{n} {what}" for what, n in node.counts.items()),
    )
    print(f"missing {missing}, wrong {len(checker.wrong)}, duplicates {duplicates}")
    print(
        f"peak RSS {max(peaks):.1f} MiB ({peaks[0]:.1f} before the kill, {peaks[1]:.1f} after it), {mapped:.1f} of it code"
    )
    print(f"kept of deleted logs: {positions} positions, {descriptors} descriptors; {len(api.requests)} API requests")
    arrived = Counter(container for container, _ in checker.arrivals)
    for container in [one for one in node.containers if arrived[one.number] < one.lines][:5]:
        print(f"  {container.lines - arrived[container.number]} missing: {container.link.name}")
    for fault, count in Counter(checker.wrong + checker.errors).most_common(5):
        print(f"  {count} times {fault}")
    return (
        not (missing or checker.wrong or checker.errors or positions or descriptors) and max(peaks) < MEMORY_LIMIT_MIB
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    os.environ |= {"K8S_NODE_NAME": NODE, "no_proxy": "127.0.0.1", "TAILFWD_FLUENTD": ""}
    root = Path(tempfile.mkdtemp(prefix="node-")).resolve()
    # The filter takes a pod's name from the part of the tag after `var.log.containers`.
    folder = root / "var/log"
    folder.mkdir(parents=True)
    api = Api().start()
    has_passed = play(arguments.binary, folder, api, arguments.seed)
    api.stop()
    if not has_passed:
        sys.exit(f"failed; the agent's log and state are in {folder}")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
