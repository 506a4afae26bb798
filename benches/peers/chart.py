"""Prints the chart of docs/performance.md as SVG, from the file that `run.py --json` wrote."""

from __future__ import annotations

import json
import sys
from pathlib import Path

COLOURS = {"tailfwd": "#1f6feb", "fluent-bit": "#d9822b", "fluentd": "#8b949e"}
LEFT, TOP, LONGEST, BAR, GAP = 100, 44, 520, 13, 12
MEASURE = "lines/cpu-s"


def chart(results: dict[str, dict[str, dict[str, float]]]) -> str:
    rows = {
        workload: {name: figures[MEASURE] for name, figures in agents.items()}
        for workload, agents in results.items()
        if MEASURE in agents.get("fluent-bit", {})
    }
    scale = LONGEST / max(speed for agents in rows.values() for speed in agents.values())
    shapes, y = [f'<text x="{LEFT}" y="22" font-weight="bold">Lines for each second of CPU</text>'], TOP
    for workload, agents in rows.items():
        shapes.append(f'<text x="{LEFT - 10}" y="{y + BAR - 3}" text-anchor="end" font-weight="bold">{workload}</text>')
        for name, speed in agents.items():
            width = round(speed * scale)
            shapes.append(f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR - 2}" fill="{COLOURS[name]}"/>')
            shapes.append(f'<text x="{LEFT + width + 6}" y="{y + BAR - 3}">{name}</text>')
            y += BAR
        y += GAP
    size = f'width="{LEFT + LONGEST + 70}" height="{y}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(json.loads(Path(sys.argv[1]).read_text())))
