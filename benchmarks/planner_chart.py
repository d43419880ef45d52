"""The chart of docs/figures.md: each policy's bill against its steps that lacked something."""

import math
from typing import NamedTuple

OURS = ("thrifty", "balanced", "cautious")
WIDTH = 720
HEIGHT = 420
LEFT = 56
RIGHT = 690
TOP = 64
BOTTOM = 366
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #5f626e } rect { fill: #fff } line { stroke: #e6e6eb }
.name { fill: #1b1c22; font-weight: 600 } .ours { fill: #4a51d4 } .peer { fill: #5d667c }
polyline { fill: none; stroke: #4a51d4; stroke-opacity: .35; stroke-width: 2 }
@media (prefers-color-scheme: dark) {
  text { fill: #9da1ae } rect { fill: #111216 } line { stroke: #282a32 } .name { fill: #e8e9ed }
  .ours { fill: #939bff } .peer { fill: #98a2b8 } polyline { stroke: #939bff }
}"""


class Point(NamedTuple):
    name: str
    bill: float
    blind: float


def chart(points: list[Point]) -> str:
    low = math.floor(min(p.bill for p in points) * 10 - 0.3)
    high = math.ceil(max(p.bill for p in points) * 10 + 1)
    most = math.floor(max(p.blind for p in points) * 100) + 1

    def x(bill: float) -> int:
        return round(LEFT + (bill * 10 - low) / (high - low) * (RIGHT - LEFT))

    def y(blind: float) -> int:
        return round(BOTTOM - blind * 100 / most * (BOTTOM - TOP))

    parts = [f"<style>{STYLE}</style>", f'<rect width="{WIDTH}" height="{HEIGHT}" rx="8"/>']
    parts.append('<text class="name" x="20" y="26">Lower and further left is better</text>')
    parts.append('<text x="20" y="46">Steps that lacked a name or a line that they used</text>')
    parts.append(f'<text x="{RIGHT}" y="{BOTTOM + 42}" text-anchor="end">Bill, as a share of the unfolded bill</text>')
    for percent in range(most + 1):
        at = y(percent / 100)
        parts.append(f'<line x1="{LEFT}" x2="{RIGHT}" y1="{at}" y2="{at}"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{at + 4}" text-anchor="end">{percent}%</text>')
    for tenth in range(low, high + 1):
        parts.append(f'<text x="{x(tenth / 10)}" y="{BOTTOM + 20}" text-anchor="middle">{tenth * 10}%</text>')
    ours = " ".join(f"{x(p.bill)},{y(p.blind)}" for p in sorted(points, key=lambda p: p.bill) if p.name in OURS)
    parts.append(f'<polyline points="{ours}"/>')
    last_label = (0, -HEIGHT)
    for point in sorted(points, key=lambda p: -p.blind):
        left = x(point.bill)
        top = y(point.blind)
        dot = f'<circle class="ours" cx="{left}" cy="{top}" r="6"/>'
        diamond = f"M{left} {top - 7}l7 7-7 7-7-7z"
        parts.append(dot if point.name in OURS else f'<path class="peer" d="{diamond}"/>')
        crowded = abs(left - last_label[0]) < 100 and top - last_label[1] < 16
        last_label = left, last_label[1] + 16 if crowded else top
        parts.append(f'<text class="name" x="{left + 12}" y="{last_label[1] + 1}">{point.name}</text>')
    summary = "; ".join(f"{p.name}: bill {p.bill:.0%}, lacking {p.blind:.1%}" for p in points)
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{summary}">'
    return "\n".join([head, *parts, "</svg>", ""])
