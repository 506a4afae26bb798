"""Sends three events with fluent-logger, to the host and port that are given as arguments."""

import logging
import sys

from fluent import handler, sender


def main(host: str, port: int) -> None:
    with sender.FluentSender("app", host=host, port=port) as whole_seconds:
        whole_seconds.emit_with_time("plain", 1_700_000_000, {"user": "zoë", "list": [1, 2.5, None]})
    with sender.FluentSender("app", host=host, port=port, nanosecond_precision=True) as precise:
        precise.emit_with_time("precise", 1_700_000_001.25, {"n": 2})

    to_agent = handler.FluentHandler("app.logging", host=host, port=port)
    to_agent.setFormatter(handler.FluentRecordFormatter({"level": "%(levelname)s"}))
    logging.getLogger().addHandler(to_agent)
    logging.getLogger().warning("disk %d%% full", 91)
    to_agent.close()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
