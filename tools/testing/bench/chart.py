# SPDX-License-Identifier: GPL-2.0
"""Draws C's cost / ours as an SVG bar chart."""

import math
from collections.abc import Callable
from html import escape

from table import CHOICES, INSTRUCTIONS, MEMORY, POSTS, Row

WIDTH, LEFT, RIGHT, FIGURES = 780, 230, 700, 770
ROW, BAR = 26, 14
# There is no background, so these lie midway between a light page and a dark one.
INK, BLUE = "#767d86", "#3f86d9"

# From a ratio to its place on the page.
Scale = Callable[[float], float]


def text(x: float, y: float, words: str, anchor: str = "start", bold: bool = False) -> str:
    weight = ' font-weight="bold"' * bold
    return f'<text x="{x:.1f}" y="{y + 4.5}" text-anchor="{anchor}"{weight}>{escape(words)}</text>'


def bar(left: float, right: float, y: float) -> str:
    left, right = sorted((left, right))
    size = f'width="{right - left:.1f}" height="{BAR}"'
    return f'<rect x="{left:.1f}" y="{y - BAR / 2}" {size} fill="{BLUE}"/>'


def rule(x: float, top: float, bottom: float, style: str) -> str:
    return f'<path d="M{x:.1f} {top}V{bottom}" {style}/>'


def linear(values: list[float]) -> tuple[Scale, list[float]]:
    step = max(math.ceil(max(values) / 4) / 2, 0.5)
    ticks = [step * index for index in range(math.ceil(max(values) / step) + 1)]
    return lambda ratio: LEFT + (RIGHT - LEFT) * ratio / ticks[-1], ticks


def logarithmic(values: list[float]) -> tuple[Scale, list[float]]:
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))
    ticks = [10.0**power for power in range(low, high + 1)]
    return lambda ratio: LEFT + (RIGHT - LEFT) * (math.log10(ratio) - low) / (high - low), ticks


def panel(title: str, rows: list[Row], top: float, log: bool) -> list[str]:
    values = [1.0, *(row.ratio for row in rows)]
    place, ticks = (logarithmic if log else linear)(values)
    first, bottom = top + ROW / 2, top + ROW * (len(rows) + 0.5)
    parts = [text(10, top, title, bold=True)]
    for tick in ticks:
        parts.append(rule(place(tick), first, bottom, f'stroke="{INK}" opacity="0.3"'))
        parts.append(text(place(tick), bottom + 12, f"{tick:g}", "middle"))
    parts.append(rule(place(1), first, bottom, f'stroke="{INK}" stroke-width="1.5"'))
    for index, row in enumerate(rows, 1):
        y = top + ROW * index
        parts.append(text(LEFT - 12, y, row.title, "end"))
        parts.append(bar(place(1 if log else 0), place(row.ratio), y))
        parts.append(text(FIGURES, y, f"{row.ratio:.2f}", "end", bold=True))
    return parts


def draw(rows: list[Row]) -> str:
    """Shows the first row of each title: with delayed interrupts, where it has those."""
    rows = [row for row in rows if row is next(same for same in rows if same.title == row.title)]
    title = "Cost of ib_ipoib (C) / cost of ib_ipoib_rs: higher is better, and 1 is equal"
    parts = [text(10, 16, title, bold=True)]
    parts += [bar(10, 34, 42), text(42, 42, "Measured in QEMU")]
    top = 80
    for heading, sections, log in (
        ("ConnectX-4 and later, against C in enhanced mode: instructions", [CHOICES], False),
        ("Other adapters and paths, against C on the same: instructions", [INSTRUCTIONS], False),
        ("Calls to the adapter, and memory (logarithmic)", [POSTS, MEMORY], True),
    ):
        shown = [row for row in rows if row.section in sections]
        if shown:
            parts += panel(heading, shown, top, log)
            top += ROW * (len(shown) + 2) + 6
    size = f'width="{WIDTH}" height="{top - 16}" viewBox="0 0 {WIDTH} {top - 16}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    return "\n".join(
        [
            "<!-- SPDX-License-Identifier: GPL-2.0 -->",
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>',
            f"<title>{escape(title)}</title>",
            *parts,
            "</svg>\n",
        ]
    )
