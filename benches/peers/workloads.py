"""The benchmark's inputs, the records that they must become, and each agent's configuration."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Request = dict[str, Any]
START = 1_750_000_000
AGENTS = [
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) Mobile/15E148",
    "curl/8.5.0",
    "okhttp/4.12.0",
]
PSV_FIELDS = ["remote", "method", "path", "code", "size", "referer", "agent"]
SCHEMAS = {f"app{n}": {"fields": PSV_FIELDS, "logstore": f"store{n}"} for n in range(3)}
APP_PATTERN = (
    r"^(?<time>\S+) \[(?<level>[A-Z]+)\] (?<remote>[^ ]*) (?<method>\w+) (?<path>[^ ]*)"
    r" -> (?<code>\d+) in (?<took>[\d.]+)ms (?<agent>.*)$"
)
NGINX_PATTERN = (
    r'^(?<remote>[^ ]*) (?<host>[^ ]*) (?<user>[^ ]*) \[(?<time>[^\]]*)\] "(?<method>[^ ]+) (?<path>[^ ]*) [^"]*"'
    r' (?<code>[^ ]*) (?<size>[^ ]*) "(?<referer>[^"]*)" "(?<agent>[^"]*)"$'
)
CRI_PATTERN = r"^(?<time>[^ ]+) (?<stream>stdout|stderr) (?<logtag>[^ ]*) (?<message>.*)$"
LUA = 'record["slow"] = record["took"] > 500; record["agent"] = nil'


def requests(count: int, seed: int) -> list[Request]:
    """Web requests, 200 a second. A request's number ends its path."""
    rng = random.Random(seed)
    return [
        {
            "time": START + n // 200,
            "level": rng.choice(["INFO", "INFO", "INFO", "WARN", "DEBUG"]),
            "remote": f"203.0.113.{rng.randrange(256)}",
            "method": rng.choice(["GET", "GET", "GET", "POST", "PUT"]),
            "path": f"/{rng.choice(['api/v2/orders', 'assets/img', 'search', 'ユーザー'])}/{rng.getrandbits(32):x}/{n}",
            "code": rng.choice([200, 200, 200, 304, 404, 500]),
            "size": rng.randrange(90_000),
            "took": rng.randrange(1, 9999) / 10,
            "referer": rng.choice(["-", "https://www.example.com/cart", "https://example.com/?q=log+agent"]),
            "agent": rng.choice(AGENTS),
        }
        for n in range(count)
    ]


def stamp(request: Request, form: str = "%Y-%m-%dT%H:%M:%S+0000") -> str:
    return time.strftime(form, time.gmtime(request["time"]))


def access_line(r: Request) -> str:
    when = stamp(r, "%d/%b/%Y:%H:%M:%S +0000")
    return (
        f'{r["remote"]} - - [{when}] "{r["method"]} {r["path"]} HTTP/1.1" {r["code"]} {r["size"]}'
        f' "{r["referer"]}" "{r["agent"]}"'
    )


def json_line(r: Request) -> str:
    return json.dumps(r | {"time": stamp(r)}, ensure_ascii=False, separators=(",", ":"))


def app_line(r: Request) -> str:
    return f"{stamp(r)} [{r['level']}] {r['remote']} {r['method']} {r['path']} -> {r['code']} in {r['took']}ms {r['agent']}"


def traced_line(r: Request) -> str:
    """One record in five has a stack trace."""
    frames = [f"\tat com.example.shop.Orders.step{n}(Orders.java:{r['size'] % 900 + n})" for n in range(12)]
    return "\n".join([app_line(r), *(frames if r["level"] == "WARN" else [])])


def cri_line(r: Request) -> str:
    return f"{stamp(r, '%Y-%m-%dT%H:%M:%S')}.{r['size']:09}Z stdout F {json_line(r)}"


def psv_line(r: Request) -> str:
    return "|".join([f"app{r['size'] % 3}", *(str(r[field]) for field in PSV_FIELDS)])


def as_text(r: Request, fields: list[str]) -> Request:
    return {field: str(r[field]) for field in fields}


def without(r: Request, *fields: str) -> Request:
    return {key: value for key, value in r.items() if key not in fields}


@dataclass(frozen=True)
class Workload:
    line: Callable[[Request], str]
    record: Callable[[Request], Request | None]  # None: a filter drops it
    parse: str
    bit_parser: str | None  # None: Fluent Bit has nothing like it
    timed: bool = False  # the event's time must be the request's
    filters: str = ""
    bit_filters: str = ""
    file_buffer: bool = False
    relay: bool = False  # the events come over the forward protocol, not from a file
    in_fluentd: bool = True
    tail: str = ""  # further parameters of the source
    bit_tail: str = ""
    share: float = 1  # of the number of lines that was asked for
    files: int = 1
    tag: str = "app"
    is_tuned: bool = True  # False: the output has its defaults, but for `flush_interval`
    link: str = ""  # further parameters of the `forward` output
    bit_link: str = ""
    output: str = ""  # the type and parameters of an output that takes the place of `forward`


def short_line(r: Request) -> str:
    return f"{r['path']} {r['agent']}".encode()[:49].decode().ljust(49)


def padded(r: Request) -> Request:
    return r | {"agent": (r["agent"] * 500)[:4900]}


def unparsed(line: Callable[[Request], str]) -> Workload:
    return Workload(line, lambda r: {"message": line(r)}, "@type none", "")


def multi_format(patterns: list[Workload], choose: Callable[[Request], Workload]) -> Workload:
    """The parsers of `patterns` are tried in order, and `choose` says whose line a request becomes."""
    sections = "".join(f"\n<pattern>\n{w.parse.replace('@type', 'format')}\n</pattern>" for w in patterns)
    return Workload(
        lambda r: choose(r).line(r),
        lambda r: choose(r).record(r),
        f"@type multi_format{sections}",
        None,
        timed=True,
        in_fluentd=False,
    )


TIME = "time_format %Y-%m-%dT%H:%M:%S%z"
RAW = unparsed(access_line)
JSON = Workload(json_line, lambda r: without(r, "time"), f"@type json\n{TIME}", "json", timed=True)
REGEXP = Workload(
    app_line,
    lambda r: as_text(r, ["level", "remote", "method", "path", "code", "took", "agent"]),
    f"@type regexp\nexpression /{APP_PATTERN}/\n{TIME}",
    "app",
    timed=True,
)
# A container's log: JSON inside the lines of the container runtime, whose parts `concat` joins.
CRI = Workload(
    cri_line,
    lambda r: without(r, "time"),
    f"@type regexp\nexpression /{CRI_PATTERN}/\ntime_format %Y-%m-%dT%H:%M:%S.%N%z",
    "",
    timed=True,
    filters="<filter app.**>\n@type concat\nkey message\nuse_partial_cri_logtag true\npartial_cri_logtag_key logtag\n"
    'partial_cri_stream_key stream\nseparator ""\n</filter>\n'
    f"<filter app.**>\n@type parser\nkey_name message\n<parse>\n@type json\n{TIME}\n</parse>\n</filter>",
    bit_tail="multiline.parser cri",
    bit_filters="[FILTER]\n  name parser\n  match *\n  key_name log\n  parser json\n",
)

WORKLOADS = {
    "raw": RAW,
    "raw-disk": replace(RAW, file_buffer=True),
    "relay": replace(RAW, relay=True),
    "json": JSON,
    "nginx": Workload(
        access_line, lambda r: as_text(r, PSV_FIELDS) | {"host": "-", "user": "-"}, "@type nginx", "nginx", timed=True
    ),
    "regexp": REGEXP,
    # Each of these may cost twice the slower of `json` and `regexp`.
    "multi-mixed": multi_format([JSON, REGEXP], lambda r: REGEXP if r["size"] % 2 else JSON),
    "multi-regexp": multi_format([JSON, REGEXP], lambda _: REGEXP),
    "multi-json": multi_format([REGEXP, JSON], lambda _: JSON),
    "filters": replace(
        JSON,
        record=lambda r: None if r["level"] == "DEBUG" else without(r, "time", "referer") | {"env": "prod"},
        filters="<filter app.**>\n@type grep\n<exclude>\nkey level\npattern /^DEBUG$/\n</exclude>\n</filter>\n"
        "<filter app.**>\n@type record_transformer\nremove_keys referer\n<record>\nenv prod\n</record>\n</filter>",
        bit_filters="[FILTER]\n  name grep\n  match *\n  exclude level ^DEBUG$\n"
        "[FILTER]\n  name record_modifier\n  match *\n  record env prod\n  remove_key referer\n",
    ),
    "lua": replace(
        JSON,
        record=lambda r: without(r, "time", "agent") | {"slow": r["took"] > 500},
        filters="<filter app.**>\n@type lua\npath {DIR}/filter.lua\n</filter>",
        bit_filters="[FILTER]\n  name lua\n  match *\n  script {DIR}/bit.lua\n  call filter\n",
        in_fluentd=False,
    ),
    "ruby": replace(
        JSON,
        record=lambda r: without(r, "time") | {"slow": r["took"] > 500, "section": r["path"].split("/")[1]},
        filters="<filter app.**>\n@type record_transformer\nenable_ruby\n<record>\nslow ${record['took'] > 500}\n"
        "section ${record['path'].split('/')[1]}\n</record>\n</filter>",
        bit_filters="[FILTER]\n  name lua\n  match *\n  script {DIR}/bit.lua\n  call section\n",
    ),
    "multiline": Workload(
        traced_line,
        lambda r: {"message": traced_line(r)},
        "@type multiline\nformat_firstline /^\\d{4}-/\nformat1 /^(?<message>.*)/",
        "",
        tail="multiline_flush_interval 1s",
        bit_tail="multiline.parser trace",
    ),
    "cri": CRI,
    "psv-schema": Workload(
        psv_line,
        lambda r: as_text(r, PSV_FIELDS),
        "@type psv_schema\nschema_path {DIR}/schemas.json",
        None,
        in_fluentd=False,
    ),
    "raw-defaults": replace(RAW, is_tuned=False),
    "raw-50B": unparsed(short_line),
    "raw-5kB": replace(unparsed(lambda r: access_line(padded(r))), share=0.05),
    "json-5kB": replace(
        JSON, line=lambda r: json_line(padded(r)), record=lambda r: without(padded(r), "time"), share=0.05
    ),
}


def other_matches(count: int) -> str:
    return "".join(f"<match other{n}.**>\n@type null\n</match>\n" for n in range(count))


# How tailfwd's cost for a line changes with the shape of the work.
SCALING = {
    "lines/10": replace(RAW, share=0.1),
    **{f"files-{n}": replace(RAW, files=n) for n in (10, 100, 1000)},
    **{f"tags-{n}": replace(RAW, files=n, tag="app.*") for n in (10, 100, 1000)},
    **{f"matches-{n}": replace(RAW, filters=other_matches(n - 1)) for n in (10, 100, 1000)},
}

SIDE_FILES = {
    "schemas.json": json.dumps(SCHEMAS),
    "filter.lua": f"function filter(tag, time, record) {LUA}; return record end\n",
    "bit.lua": f"function filter(tag, time, record) {LUA}; return 2, time, record end\n"
    'function section(tag, time, record) record["slow"] = record["took"] > 500;'
    ' record["section"] = record["path"]:match("^/([^/]*)"); return 2, time, record end\n',
    "parsers.conf": "".join(
        f"[PARSER]\n  name {name}\n  {body}\n  time_key time\n  time_format {form}\n"
        for name, body, form in [
            ("json", "format json", "%Y-%m-%dT%H:%M:%S%z"),
            ("nginx", f"format regex\n  regex {NGINX_PATTERN}", "%d/%b/%Y:%H:%M:%S %z"),
            ("app", f"format regex\n  regex {APP_PATTERN}", "%Y-%m-%dT%H:%M:%S%z"),
        ]
    )
    + "[MULTILINE_PARSER]\n  name trace\n  type regex\n  flush_timeout 1000\n  key_content message\n"
    '  rule "start_state" "/^\\d{4}-/" "frames"\n  rule "frames" "/^\\s/" "frames"\n',
}


def fluentd_config(w: Workload) -> str:
    """The one configuration that both tailfwd and Fluentd read."""
    tail = f"@type tail\npath {{DIR}}/in/*.log\npos_file {{DIR}}/pos\nread_from_head true\ntag {w.tag}\n{w.tail}"
    tail += f"\n<parse>\n{w.parse}\n</parse>"
    source = "@type forward\nbind 127.0.0.1\nport {PORT}" if w.relay else tail
    store = "@type file\npath {DIR}/buffer" if w.file_buffer else "@type memory"
    link = "require_ack_response true\nkeepalive true\nheartbeat_type none"
    tuning = "chunk_limit_size 2m\nflush_thread_burst_interval 0.01\noverflow_action block"
    if not w.is_tuned:
        link = tuning = ""
    link += f"\n{w.link}" if w.link else ""
    output = w.output or f"@type forward\n{link}\n<server>\nhost 127.0.0.1\nport {{SINK}}\n</server>"
    return (
        f"<source>\n{source}\n</source>\n{w.filters}\n<match app.**>\n{output}\n"
        f"<buffer tag>\n{store}\nflush_interval 1s\n{tuning}\n</buffer>\n</match>\n"
    )


# The best settings found for Fluent Bit under each kind of load.
BIT_TUNING = {
    "backlog": "buffer_chunk_size 1m\n  buffer_max_size 1m",
    "steady": "inotify_watcher false",
    "idle": "inotify_watcher true",
}


def fluent_bit_config(w: Workload, load: str) -> str:
    source = "name tail\n  path {DIR}/in/*.log\n  db {DIR}/pos.db\n  db.locking true\n  read_from_head true\n  tag app"
    source += f"\n  {BIT_TUNING[load]}"
    source += f"\n  parser {w.bit_parser}" if w.bit_parser else "\n  key message"
    source += f"\n  {w.bit_tail}" if w.bit_tail else ""
    if w.relay:
        source = "name forward\n  listen 127.0.0.1\n  port {PORT}"
    link = f"  {w.bit_link}\n" if w.bit_link else ""
    store = "storage.type filesystem" if w.file_buffer else "storage.type memory"
    return (
        "[SERVICE]\n  flush 1\n  parsers_file {DIR}/parsers.conf\n  storage.path {DIR}/buffer\n"
        f"[INPUT]\n  {source}\n  {store}\n{w.bit_filters}"
        f"[OUTPUT]\n  name forward\n  match *\n  host 127.0.0.1\n  port {{SINK}}\n  require_ack_response true\n{link}"
    )
