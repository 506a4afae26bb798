"""The workloads that use the plugins in ruby/, and the commands that load those plugins."""

from __future__ import annotations

import argparse
import os
import shlex
from dataclasses import replace
from pathlib import Path

from workloads import JSON, Request, Workload, app_line, without

PLUGINS = Path(__file__).resolve().parent / "ruby"


def parsed(r: Request) -> Request:
    return without(r, "time", "size", "referer")


def masked(record: Request) -> Request:
    return record | {"remote": record["remote"].rpartition(".")[0] + ".0"}


def classified(record: Request) -> Request:
    return record | {"code_class": f"{record['code'] // 100}xx", "slow": record["took"] > 500}


def filters(*types: str) -> str:
    return "".join(f"<filter app.**>\n@type {name}\n</filter>\n" for name in types)


def sent_by(output: str) -> Workload:
    return replace(
        JSON,
        record=lambda r: without(r, "time") | {"tag": JSON.tag},
        output=f"@type {output}\nhost 127.0.0.1\nport {{SINK}}",
    )


RUBY_WORKLOADS = {
    "parser": Workload(app_line, parsed, "@type app_log", None, timed=True),
    "filter": replace(JSON, record=lambda r: masked(without(r, "time")), filters=filters("mask_address")),
    "two-filters": replace(
        JSON,
        record=lambda r: classified(masked(without(r, "time"))),
        filters=filters("mask_address", "classify_request"),
    ),
    "output": sent_by("send_records"),
    "output-format": sent_by("send_formatted"),
}


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tailfwd", metavar="BIN", type=os.path.abspath, required=True)
    parser.add_argument("--fluentd", metavar="COMMAND", required=True)


def agent_commands(options: argparse.Namespace) -> dict[str, str]:
    """The command of each agent. An agent runs in a folder of its own, so the programs' paths are made absolute."""
    fluentd = shlex.split(options.fluentd)
    if os.sep in fluentd[0]:
        fluentd[0] = os.path.abspath(fluentd[0])
    tailfwd = ["env", f"TAILFWD_FLUENTD={shlex.join(fluentd)}", options.tailfwd]
    plugins = ["-p", str(PLUGINS)]
    return {"tailfwd": shlex.join(tailfwd + plugins), "fluentd": shlex.join(fluentd + plugins)}
