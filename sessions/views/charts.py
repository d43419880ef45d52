"""Geometry for the charts in templates/parts/. Places are percentages, so a chart fits any width and its text stays
one size. A tone is a colour of the stylesheet: accent, muted, fold, release, summary, kept, good, warn, bad, s1 to s6.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.utils.functional import Promise

from sessions.views import formats

Text = str | Promise
Format = Callable[[float], str]
MOST_POINTS = 600
MOST_STOPS = 100
MOST_MARKERS = 80
FEWEST_COLUMNS = 7  # the room for so many is kept, or two would be slabs


class Series(NamedTuple):
    label: Text
    values: Sequence[float]
    tone: str = "accent"
    dashed: bool = False
    filled: bool = False


class Rule(NamedTuple):
    label: Text
    value: float
    tone: str = "muted"


class Marker(NamedTuple):
    position: int  # in the values
    value: float
    label: Text
    tone: str = "fold"
    shape: str = "diamond"  # or ring
    url: str = ""


class Bar(NamedTuple):
    label: Text
    value: float
    tone: str = "accent"
    note: Text = ""
    url: str = ""


def lines(
    title: Text,
    series: Sequence[Series],
    *,
    name: Callable[[int], str] = lambda position: f"#{position + 1}",
    url: Callable[[int], str] = lambda position: "",
    rules: Sequence[Rule] = (),
    markers: Sequence[Marker] = (),
    shown: Format = formats.tokens,
) -> dict[str, Any]:
    """For parts/chart.html. `name` and `url` are those of a position along the x axis."""
    count = max((len(one.values) for one in series), default=0)
    values = [end(one.values) for one in series if one.values for end in (min, max)]
    rules = [rule for rule in rules if rule.value <= 4 * max(values, default=0)]  # a far one would flatten the rest
    ticks, y = _scale([*values, *(rule.value for rule in rules)], shown)

    def x(position: float) -> float:
        return round(100 * position / max(count - 1, 1), 2)

    def tip(position: int) -> str:
        found = (f"{one.label}: {shown(one.values[position])}" for one in series if position < len(one.values))
        return "\n".join([name(position), *found])

    drawn = []
    for one in series:
        kept = _extremes(one.values)
        line = " ".join(f"{x(position):g},{y(one.values[position]):g}" for position in kept)
        area = f"0,{y(0):g} {line} {x(kept[-1]):g},{y(0):g}" if one.filled and kept else ""
        drawn.append({"series": one, "line": line if count > 1 else f"{line} {line}", "area": area})
    stops = spread(count, MOST_STOPS)
    width = round(100 / max(len(stops) - 1, 1), 2)
    markers = [markers[position] for position in spread(len(markers), MOST_MARKERS)]
    return {
        "title": title,
        "lines": drawn,
        "ticks": ticks,
        "names": [(x(position), name(position)) for position in spread(count, 5)],
        "rules": [(y(rule.value), rule, shown(rule.value)) for rule in rules],
        "markers": [(x(marker.position), y(marker.value), marker) for marker in markers],
        "stops": [(round(x(at) - width / 2, 2), width, tip(at), url(at)) for at in stops],
    }


def columns(title: Text, bars: Sequence[Bar], shown: Format = formats.tokens) -> dict[str, Any]:
    """For parts/columns.html: the bars upright, side by side."""
    ticks, y = _scale([bar.value for bar in bars], shown)
    width = 100 / max(len(bars), FEWEST_COLUMNS)
    left = (100 - width * len(bars)) / 2
    named = spread(len(bars), 5 if len(bars) > FEWEST_COLUMNS else FEWEST_COLUMNS)
    placed = [(round(left + width * n, 3), y(bar.value), bar) for n, bar in enumerate(bars)]
    return {
        "title": title,
        "ticks": ticks,
        "width": round(width, 3),
        "columns": [(x, top, round(y(0) - top, 2), bar, shown(bar.value)) for x, top, bar in placed],
        "names": [(round(placed[n][0] + width / 2, 2), bars[n].label) for n in named],
        "centred": len(bars) <= FEWEST_COLUMNS,
    }


def ranked(bars: Sequence[Bar], shown: Format = formats.tokens) -> list[tuple[Bar, float, str]]:
    """For parts/bars.html: a row for each bar, as long as its share of the largest."""
    most = max((bar.value for bar in bars), default=0)
    return [(bar, round(100 * max(bar.value, 0) / most, 2) if most > 0 else 0, shown(bar.value)) for bar in bars]


def strip(bars: Sequence[Bar], total: float = 0) -> list[tuple[Bar, float, float]]:
    """For parts/strip.html: the bars end to end, each as wide as its share of their sum or a larger `total`."""
    total = max(total, sum(bar.value for bar in bars), 1)
    left = 0.0
    placed = []
    for bar in bars:
        placed.append((bar, round(left, 2), round(100 * bar.value / total, 2)))
        left += 100 * bar.value / total
    return placed


def _scale(values: Sequence[float], shown: Format) -> tuple[list[tuple[float, str]], Callable[[float], float]]:
    low = min([0, *values])
    high = max([0, *values])
    low = 0 if -low < high / 100 else low  # too little to see, and not worth a band of the chart
    rough = (high - low) / 5 or 1
    power = 10 ** math.floor(math.log10(rough))
    step: float = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    last = math.ceil(high / step)
    last = max(last, first + 1)

    def y(value: float) -> float:
        return round(100 * (last - value / step) / (last - first), 2)

    return [(y(step * tick), shown(step * tick)) for tick in range(first, last + 1)], y


def spread(count: int, most: int) -> list[int]:
    """At most so many positions, evenly spaced."""
    return list(range(count)) if count <= most else [round(n * (count - 1) / (most - 1)) for n in range(most)]


def _extremes(values: Sequence[float]) -> list[int]:
    """Positions enough to draw a long series without losing a peak or a drop."""
    if len(values) <= MOST_POINTS:
        return list(range(len(values)))
    size = math.ceil(2 * len(values) / MOST_POINTS)
    kept = {0, len(values) - 1}
    for start in range(0, len(values), size):
        bucket = range(start, min(start + size, len(values)))
        kept |= {min(bucket, key=values.__getitem__), max(bucket, key=values.__getitem__)}
    return sorted(kept)
