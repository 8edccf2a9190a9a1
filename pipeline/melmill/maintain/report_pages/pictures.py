"""Charts as SVG, and spectrograms as PNG."""

import base64
import struct
import zlib
from collections.abc import Callable
from functools import partial

import numpy as np

from melmill.maintain.report_pages.markup import Html, tag

WIDTH = 500
HEIGHT = 210
LEFT = 56
BOTTOM = 36
MARGIN = 12
BARS = 40
CURVE_HEIGHT = 80
SHADES = np.array([(8, 8, 30), (75, 20, 110), (180, 55, 85), (245, 140, 30), (252, 250, 170)])
Scale = Callable[[np.ndarray], np.ndarray]


def ticks(low: float, high: float, least: float = 0) -> np.ndarray:
    rough = (high - low) / 5
    step = max(least, min(s for s in 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if s >= rough))
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0


def scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda values: start + (values - low) / (high - low) * (end - start)


def chart(label: str, xs: tuple[float, float], ys: tuple[float, float], draw: Callable, whole: str) -> Html:
    """Draws the axes of a chart around what `draw` gives.

    `whole` names the axis whose ticks are whole numbers.
    """
    x = scale(*xs, LEFT, WIDTH - MARGIN)
    y = scale(*ys, HEIGHT - BOTTOM, MARGIN)
    parts = [tag("text", label, x=(LEFT + WIDTH) / 2, y=HEIGHT - 3, text_anchor="middle")]
    for tick in ticks(*ys, whole == "y"):
        parts.append(tag("line", x1=LEFT, x2=WIDTH - MARGIN, y1=y(tick), y2=y(tick)))
        parts.append(tag("text", f"{tick:,.7g}", x=LEFT - 6, y=y(tick) + 4, text_anchor="end"))
    for tick in ticks(*xs, whole == "x"):
        parts.append(tag("text", f"{tick:,.7g}", x=x(tick), y=HEIGHT - BOTTOM + 15, text_anchor="middle"))
    return tag("svg", *parts, *draw(x, y), viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=label)


def histogram(durations: np.ndarray) -> Html:
    """Draws the durations. The last bar takes in the outliers, so that they do not squeeze the rest."""
    top = min(durations.max(), 2 * np.quantile(durations, 0.99))
    counts, edges = np.histogram(np.minimum(durations, top), BARS, (0, top))
    label = (
        f"seconds (the last bar goes up to {durations.max():,.0f})" if durations.max() > top else "seconds"
    )
    return chart(label, (0, top), (0, counts.max()), partial(bars, counts, edges), "y")


def bars(counts: np.ndarray, edges: np.ndarray, x: Scale, y: Scale) -> list[Html]:
    width = (WIDTH - MARGIN - LEFT) / BARS - 1
    floor = HEIGHT - BOTTOM
    return [
        tag(
            "rect",
            tag("title", f"{n:,} from {edge:.3g}"),
            x=x(edge),
            y=y(n),
            width=width,
            height=floor - y(n),
        )
        for n, edge in zip(counts, edges)
        if n
    ]


def distribution(name: str, values: np.ndarray, thresholds: list[float]) -> Html:
    """Draws the values of a label, with a line at each threshold."""
    low, high = min([values.min(), *thresholds]), max([values.max(), *thresholds])
    room = 0.03 * (high - low) or max(0.5, abs(high) / 10)
    counts, edges = np.histogram(values, BARS, (low - room, high + room))

    def draw(x: Scale, y: Scale) -> list[Html]:
        lines = [
            tag("line", x1=at, x2=at, y1=MARGIN, y2=HEIGHT - BOTTOM, class_="threshold")
            for at in x(np.array(thresholds))
        ]
        return [*bars(counts, edges, x, y), *lines]

    return chart(name, (edges[0], edges[-1]), (0, counts.max()), draw, "y")


def spread(mean: np.ndarray, deviation: np.ndarray) -> Html:
    bins = np.arange(len(mean))
    low = mean - deviation
    high = mean + deviation

    def band(x: Scale, y: Scale) -> list[Html]:
        def points(at: np.ndarray, values: np.ndarray) -> str:
            return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x(at), y(values)))

        outline = f"{points(bins, high)} {points(bins[::-1], low[::-1])}"
        return [tag("polygon", points=outline), tag("polyline", points=points(bins, mean))]

    room = 0.05 * (high.max() - low.min()) or 1
    label = "bin (the band is one standard deviation)"
    return chart(label, (0, max(1, len(mean) - 1)), (low.min() - room, high.max() + room), band, "x")


def spectrogram(features: np.ndarray, low: float, high: float, width: int) -> Html:
    """Draws features as a PNG image. Time runs to the right, and bins upwards."""
    stride = -(-len(features) // width)
    pooled = np.maximum.reduceat(features, np.arange(0, len(features), stride))
    shades = np.clip((pooled.T[::-1] - low) / (high - low or 1) * 63, 0, 63).astype(np.uint8)
    anchors = np.linspace(0, 63, len(SHADES))
    palette = np.column_stack([np.interp(np.arange(64), anchors, channel) for channel in SHADES.T])
    chunks = {
        b"IHDR": struct.pack(">2I5B", shades.shape[1], len(shades), 8, 3, 0, 0, 0),
        b"PLTE": palette.astype(np.uint8).tobytes(),
        b"IDAT": zlib.compress(np.pad(shades, ((0, 0), (1, 0))).tobytes()),
        b"IEND": b"",
    }
    png = b"\x89PNG\r\n\x1a\n"
    for kind, data in chunks.items():
        png += len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
    return tag("img", src=f"data:image/png;base64,{base64.b64encode(png).decode()}", alt="spectrogram")


def curve(values: np.ndarray, width: int) -> Html:
    """Draws an output that has one value in each frame, as a picture that is filled up to that value."""
    levels = np.linspace(min(0, values.min()), values.max(), CURVE_HEIGHT + 1)[:-1]
    return spectrogram((values[:, None] > levels).astype(np.float32), 0, 1.3, width)
