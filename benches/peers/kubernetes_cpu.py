"""Measures containers' logs with their pods' metadata against Fluent Bit. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import msgpack
from harness import Agent, event_time, free_port, wait_for
from kubernetes_api import NODE, TOKEN, Api, Pod, namespace
from load_rig import Figure
from measure import DISTINCT_LINES, build_sink
from services import LINES
from workloads import JSON, SIDE_FILES, json_line, stamp

LABELS = {"app.kubernetes.io/name": "shop", "app.kubernetes.io/version": "1.4", "pod-template-hash": "5d8f7c9b64"}
PODS = [Pod("market", f"shop-5d8f7c9b64-{n}", LABELS) for n in range(10)]

TAILFWD = f"""
<source>
  @type tail
  path {{DIR}}/var/log/containers/*.log
  pos_file {{DIR}}/pos
  read_from_head true
  tag kubernetes.*
  <parse>
    @type cri
  </parse>
</source>
<filter kubernetes.**>
  @type concat
  key message
  use_partial_cri_logtag true
  partial_cri_logtag_key logtag
  partial_cri_stream_key stream
  separator ""
</filter>
<filter kubernetes.**>
  @type parser
  key_name message
  <parse>
    {JSON.parse}
  </parse>
</filter>
<filter kubernetes.**>
  @type kubernetes_metadata
  kubernetes_url {{API}}/api
  bearer_token_file {{DIR}}/token
</filter>
<match kubernetes.**>
  @type forward
  require_ack_response true
  keepalive true
  heartbeat_type none
  <server>
    host 127.0.0.1
    port {{SINK}}
  </server>
  <buffer tag>
    @type memory
    flush_interval 1s
    chunk_limit_size 2m
    flush_thread_burst_interval 0.01
    overflow_action block
  </buffer>
</match>
"""
FLUENT_BIT = """
[SERVICE]
  flush 1
  parsers_file {DIR}/parsers.conf
[INPUT]
  name tail
  path {DIR}/var/log/containers/*.log
  db {DIR}/pos.db
  db.locking true
  read_from_head true
  tag kube.*
  buffer_chunk_size 1m
  buffer_max_size 1m
  multiline.parser cri
{PARSER}
[FILTER]
  name kubernetes
  match *
  kube_url {API}
  kube_token_file {DIR}/token
  kube_tag_prefix kube{DOTTED_DIR}.var.log.containers.
  annotations off
{MERGE}
[OUTPUT]
  name forward
  match *
  host 127.0.0.1
  port {SINK}
  require_ack_response true
"""
# Fluent Bit has two ways to parse the message, and the cheaper one counts.
PARSER_FILTER = "[FILTER]\n  name parser\n  match *\n  key_name log\n  parser json"
MERGE_LOG = "  merge_log on\n  keep_log off"
CONFIGS = {
    ("tailfwd", ""): TAILFWD,
    ("fluent-bit", " with its parser filter"): FLUENT_BIT.replace("{PARSER}", PARSER_FILTER).replace("{MERGE}", ""),
    ("fluent-bit", " with merge_log"): FLUENT_BIT.replace("{PARSER}", "").replace("{MERGE}", MERGE_LOG),
}


def write_logs(folder: Path, repeats: int) -> None:
    """Pod N has the requests whose number ends in N."""
    (folder / "var/log/containers").mkdir(parents=True)
    for number, pod in enumerate(PODS):
        log = folder / "var/log/pods" / pod.log_name
        log.parent.mkdir(parents=True)
        requests = LINES[number :: len(PODS)]
        lines = (f"{stamp(r, '%Y-%m-%dT%H:%M:%S')}.{r['size']:09}Z stdout F {json_line(r)}\n" for r in requests)
        with log.open("wb") as file:
            file.writelines(["".join(lines).encode()] * repeats)
            file.flush()
            os.fsync(file.fileno())
        (folder / "var/log/containers" / pod.link_name).symlink_to(log)


def check(sample: str) -> None:
    """An event must have its line's fields and time, and the id and labels of its own pod."""
    when, record = msgpack.unpackb(bytes.fromhex(sample))
    number = int(record["path"].rpartition("/")[2])
    request = LINES[number]
    fields: dict[str, Any] = JSON.record(request) or {}
    pod = record["kubernetes"]
    found = (event_time(when)[0], {key: record.get(key) for key in fields}, pod.get("pod_id"), pod.get("labels"))
    if found != (request["time"], fields, PODS[number % len(PODS)].uid, LABELS):
        raise RuntimeError(f"a wrong event arrived: {when} {record}")


def measure(command: str, config: str, folder: Path, sink_program: Path, count: int) -> tuple[float, float, float]:
    """CPU seconds from the agent's start, seconds on the clock, and peak memory in MiB."""
    port = free_port()
    (folder / "agent.conf").write_text(config.replace("{SINK}", str(port)))
    said: list[str] = []
    with subprocess.Popen([sink_program, str(port), str(count)], stdout=subprocess.PIPE, text=True) as sink:
        assert sink.stdout
        sink.stdout.readline()
        threading.Thread(target=said.extend, args=(map(str.strip, sink.stdout),)).start()
        began = time.monotonic()
        agent = Agent(command, folder / "agent.conf")
        try:
            if not wait_for(lambda: "done" in said or not agent.alive(), 600) or not agent.alive():
                raise RuntimeError(f"not all events arrived: {agent.output()[-300:]!r}")
            figures = agent.cpu_seconds(), time.monotonic() - began, agent.peak_rss_mib()
        finally:
            agent.kill()
            sink.kill()
    for sample in said[: said.index("done")]:
        check(sample)
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tailfwd", "fluent-bit"):
        parser.add_argument(f"--{name}", metavar="COMMAND", dest=name)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = vars(parser.parse_args())
    runs: dict[tuple[str, str], list[tuple[float, float, float]]] = {key: [] for key in CONFIGS if options[key[0]]}
    if not runs:
        parser.error("name at least one agent, such as --tailfwd target/release/tailfwd")

    os.environ["K8S_NODE_NAME"] = NODE
    api = Api().start()
    for resource in [namespace("market"), *(pod.resource() for pod in PODS)]:
        api.apply("ADDED", resource)
    repeats = max(1, options["lines"] // DISTINCT_LINES)
    for key in list(runs) * options["runs"]:
        # The agent's state must not outlive a run.
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
            folder = Path(scratch)
            write_logs(folder, repeats)
            (folder / "token").write_text(TOKEN)
            (folder / "parsers.conf").write_text(SIDE_FILES["parsers.conf"])
            config = CONFIGS[key].replace("{DIR}", scratch).replace("{DOTTED_DIR}", scratch.replace("/", "."))
            config = config.replace("{API}", api.url)
            runs[key].append(measure(options[key[0]], config, folder, build_sink(folder), repeats * DISTINCT_LINES))

    figures = []
    cpu: dict[str, float] = {}
    for (name, variant), rows in runs.items():
        seconds, wall, mib = map(statistics.median, zip(*rows, strict=True))
        cpu[name] = min(seconds, cpu.get(name, seconds))
        figures += [
            Figure(f"{name}{variant}: CPU", seconds, "s"),
            Figure(f"{name}{variant}: time", wall, "s"),
            Figure(f"{name}{variant}: peak memory", mib, "MiB"),
        ]
    if len(cpu) == 2:
        figures.append(Figure("tailfwd's share of Fluent Bit's CPU", 100 * cpu["tailfwd"] / cpu["fluent-bit"], "%", 10))
    print(*figures, sep="\n")
    return int(any(figure.is_missed() for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
