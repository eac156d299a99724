"""Each plot as PNG bytes. No name of the user's is drawn here: the page sets those as text, in any script."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Optional

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.figure import Figure

from kdedge.edge.measures import Scores
from kdedge.edge.report import Readings, Speed
from kdedge.edge.summary import NetworkSummary
from kdedge.records import dump
from kdedge.runs.run import History

INK, MUTED, GRID, RED = "#1c2430", "#5d6878", "#e3e7ed", "#c0302b"
BLUE = "#1565c0"
COLOURS = {"teacher": "#5d6878", "baseline": "#e08a1e", "student": BLUE}
WIDTH = 9.6  # inches
_STYLE = {
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.labelcolor": MUTED,
    "axes.edgecolor": "#b9c1cc",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "lines.linewidth": 1.8,
    "lines.markersize": 3,
}
_READINGS = {
    "Frames a second": ["fps"],
    "Slowest frame, ms": ["max_ms"],
    "Memory, MB": ["memory_mb"],
    "Temperature, °C": ["temperature_c"],
    "Clocks, MHz": ["cpu_mhz", "gpu_mhz"],
    "Power, mW": ["power_mw"],
}


@contextmanager
def drawing(height: float, columns: int, rows: int = 1, width: float = WIDTH) -> Iterator[tuple[io.BytesIO, list[Any]]]:
    with rc_context(_STYLE):
        figure, png = Figure((width, height), layout="constrained"), io.BytesIO()
        yield png, list(figure.subplots(rows, columns, squeeze=False).flat)
        figure.savefig(png, format="png", dpi=170)


def log_scale(axes: Any, which: str) -> None:
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    steps = ticker.LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5))
    axis.set_major_locator(steps if high > 5 * low else ticker.MaxNLocator(6))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _series(records: Sequence[Mapping[str, float | None]], x: str, y: str) -> np.ndarray:
    return np.array([(record[x], record.get(y)) for record in records], float).T


def curves(histories: dict[str, History]) -> bytes:
    """Accuracy and loss of every network, and each term of the student's loss."""
    student = histories.get("student", [])
    terms = sorted({name for record in student for name in record if name.startswith("loss_")})
    with drawing(3.1, 2 + bool(terms)) as (png, panels):
        for axes, figure, title in zip(panels, ("acc", "loss"), ("Accuracy, %", "Loss")):
            for role, history in histories.items():
                axes.plot(*_series(history, "epoch", f"val_{figure}"), "o-", color=COLOURS[role], label=role)
                axes.plot(*_series(history, "epoch", f"train_{figure}"), ":", color=COLOURS[role], linewidth=1.3)
            axes.set(title=title, xlabel="epoch (solid: validation, dotted: training)")
        panels[0].legend()
        for term, colour in zip(terms, [BLUE, "#7b4fb5", "#12897b", RED, MUTED] * len(terms)):
            panels[2].plot(*_series(student, "epoch", term), "o-", color=colour, label=term.removeprefix("loss_"))
        if terms:
            panels[2].set(title="The student's loss terms", xlabel="epoch")
            if any((record.get(term) or 0) > 0 for record in student for term in terms):
                log_scale(panels[2], "y")
            panels[2].legend()
        for axes in panels:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, min_n_ticks=1))
    return png.getvalue()


def comparison(networks: dict[str, NetworkSummary]) -> bytes:
    split = "test" if all(network.test_acc is not None for network in networks.values()) else "val"
    figures = {
        f"{split}_acc": (f"Accuracy on the run's {split} split, %", "{:.1f}"),
        "latency_ms": ("Latency on the workstation, ms", "{:.3g}"),
        "size_mb": ("Size, MB", "{:.3g}"),
    }
    with drawing(0.6 + 0.36 * len(networks), 3) as (png, panels):
        for axes, (name, (title, form)) in zip(panels, figures.items()):
            values = [getattr(network, name) or 0 for network in networks.values()]
            bars = axes.barh(list(networks), values, 0.66, color=[COLOURS[role] for role in networks])
            axes.bar_label(bars, [form.format(value) for value in values], padding=4)
            axes.set(title=title, xlim=(0, 1.2 * max(values) or 1), xticks=[])
            axes.invert_yaxis()
            axes.grid(False)
            axes.spines["bottom"].set_visible(False)
            axes.tick_params(length=0, labelleft=axes is panels[0])
    return png.getvalue()


def trade(scores: Scores, threshold: float, limits: Mapping[str, float]) -> bytes:
    points = dump(scores.trade)
    escape, reject = (rate and rate.observed for rate in (scores.escape, scores.false_reject))
    with drawing(3.3, 2) as (png, (against, along)):
        against.plot(*_series(points, "false_reject", "escape"), color=BLUE, drawstyle="steps-post", clip_on=False)
        against.plot(reject, escape, "o", color=INK, markersize=7, clip_on=False, label=f"threshold {threshold:.3g}")
        if "max_escape" in limits or "max_false_reject" in limits:
            corner = limits.get("max_false_reject", 100), limits.get("max_escape", 100)
            against.fill_between(
                [0, corner[0]], corner[1], color="#1d7a46", alpha=0.13, lw=0, label="within the limits"
            )
        against.set(title="Escapes against false rejects", xlabel="false rejects, %", ylabel="escapes, %")
        for which in "xy":  # a line works in the corner, which a linear scale would hide
            getattr(against, f"set_{which}scale")("function", functions=(lambda v: np.sqrt(np.abs(v)), np.square))
            against.set(**{f"{which}lim": (0, 100), f"{which}ticks": [0, 1, 5, 10, 20, 40, 60, 100]})
        against.legend(loc="upper right")
        for name, label, colour in (("escape", "escapes", RED), ("false_reject", "false rejects", "#e08a1e")):
            along.plot(*_series(points, "threshold", name), color=colour, drawstyle="steps-post", label=label)
        along.axvline(threshold, color=INK, linewidth=1, linestyle="--")
        along.set(title="Both, by threshold", xlabel="threshold on the probability of not being good", ylabel="%")
        along.set(xlim=(0, 1), ylim=(-1, 101))
        along.legend(loc="upper center", frameon=True, edgecolor="white", framealpha=1)
    return png.getvalue()


def latency(timing: Speed, limit: Optional[float]) -> bytes:
    stages = {name: times for name, times in timing.stages_ms.items() if name != "decode"}
    percentiles, times = np.array(timing.percentiles).T
    shown = 100 / np.maximum(100 - percentiles, 100 / timing.frames)  # one frame in so many is slower
    with drawing(2.6, 2) as (png, (spread, split)):
        spread.plot(shown, times, "o-", color=BLUE)
        if limit and limit < 3 * times.max():
            spread.axhline(limit, color=RED, linewidth=1, linestyle="--", label="limit on the 99th percentile")
            spread.legend(loc="upper left")
        spread.set(title="Latency, ms", xlabel="percentile", xscale="log", ylim=(0, None))
        ticks = [tick for tick in (2, 10, 100, 10**3, 10**4, 10**5, 10**6) if tick <= timing.frames]
        spread.set_xticks(ticks, [f"{100 - 100 / tick:g}" for tick in ticks])
        spread.minorticks_off()
        medians = [times.p50 for times in stages.values()]
        split.bar_label(split.barh(list(stages), medians, 0.6, color=BLUE), fmt="%.3g", padding=4)
        split.set(title="Median of each stage, ms", xlim=(0, 1.2 * max(medians)))
        split.invert_yaxis()
        split.grid(False, axis="y")
    return png.getvalue()


def timeline(points: list[Readings]) -> bytes:
    """One panel for each kind of reading that the board gave."""
    read = {name for point in points for name, value in point.items() if value is not None}
    present = {title: [name for name in names if name in read] for title, names in _READINGS.items() if read & {*names}}
    end = points[-1]["seconds"] or 0
    unit, seconds = ("hours", 3600) if end > 7200 else ("minutes", 60) if end > 180 else ("seconds", 1)
    rows = -(-len(present) // 3)
    with drawing(2.0 * rows, 3, rows) as (png, panels):
        for axes, (title, names) in zip(panels, present.items()):
            for name, colour in zip(names, (BLUE, "#e08a1e")):
                when, values = _series(points, "seconds", name)
                axes.plot(when / seconds, values, color=colour, linewidth=1.3, label=name[:3].upper())
            axes.set(title=title, xlabel=unit, xlim=(0, end / seconds), ylim=(0, 1.12 * axes.get_ylim()[1]))
            if names[0].endswith("_mhz"):
                axes.legend()
        for axes in panels[len(present) :]:
            axes.remove()
    return png.getvalue()


def confusion(counts: list[list[int]]) -> bytes:
    """For more classes than a table can hold. Classes go by their number."""
    shares = 100 * np.array(counts) / np.maximum(np.sum(counts, axis=1, keepdims=True), 1)
    with drawing(4.4, 1, width=5.2) as (png, (axes,)):
        image = axes.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=10, interpolation="nearest")
        bar = axes.figure.colorbar(image, label="% of the true class", pad=0.02)
        ticks = [0, 1, 5, 20, 50, 100]
        bar.set_ticks(np.sqrt(ticks), labels=list(map(str, ticks)))
        axes.set(xlabel="number of the likeliest class", ylabel="number of the true class")
        axes.grid(False)
    return png.getvalue()
