"""The plots of `kdedge tune` and `kdedge shrink`, as PNG bytes."""

from typing import Any

from matplotlib.transforms import Bbox

from kdedge.report.plots import BLUE, COLOURS, MUTED, RED, drawing, log_scale
from kdedge.runs.shrinking import SearchRecord

PLACES = [(0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)]  # of a label, beside its point


def draw_sweeps(record: dict[str, Any]) -> bytes:
    with drawing(2.8, len(record["sweeps"])) as (png, panels):
        for axes, (name, trials) in zip(panels, record["sweeps"].items()):
            for stopped, style in ((False, {"color": BLUE}), (True, {"color": MUTED, "marker": "x", "linestyle": ""})):
                points = [(at, trial["val_error"]) for at, trial in enumerate(trials) if trial["stopped"] == stopped]
                if points:
                    label = "stopped early" if stopped else "finished"
                    axes.plot(*zip(*points), **{"marker": "o", "markersize": 5, "label": label} | style)
            axes.set_xticks(range(len(trials)), [f"{trial['value']:g}" for trial in trials])
            axes.set(title=f"Best {name}: {record['best'][name]:g}", xlabel=name, ylabel="validation error (Brier)")
            axes.legend()
    return png.getvalue()


def draw_shrink(record: SearchRecord) -> bytes:
    """Every model on the left, and the candidates magnified on the right."""
    points = {entry.name: (entry.latency_ms, entry.val_acc) for entry in record.models}
    with drawing(4.6, 2) as (png, (whole, near)):
        labels = []
        for entry in sorted(record.models, key=lambda entry: entry.name != record.chosen):
            name, point, chosen = entry.name, points[entry.name], entry.name == record.chosen
            colour = RED if chosen else COLOURS.get(name.split("-")[0], BLUE)
            home = whole if name.startswith("teacher") else near
            for axes in {whole, home}:
                axes.plot(
                    *point, "*" if chosen else "o", color=colour, markersize=13 if chosen else 5, zorder=2 + chosen
                )
            if entry.parent in points:
                near.plot(*zip(points[entry.parent], point), color=BLUE, alpha=0.2, linewidth=1)
            label = name.removeprefix("candidate") + ", chosen" * chosen
            labels.append(home.annotate(label, point, (0, 0), textcoords="offset points", color=colour, fontsize=8))
        for axes, title in ((whole, "Accuracy against latency"), (near, "The candidates, and what each was made from")):
            axes.margins(0.12)
            axes.set(title=title, xlabel="ms from frame to logits", ylabel="validation accuracy, %")
            log_scale(axes, "x")
        _spread(labels)
    return png.getvalue()


def _spread(labels: list[Any]) -> None:
    """Put each label in turn on the side of its point where it covers the fewest points and earlier labels."""
    for label in labels:
        label.set_in_layout(False)
    labels[0].figure.draw_without_rendering()
    taken = [Bbox([label.axes.transData.transform(label.xy)] * 2).padded(3) for label in labels]

    def moved(label: Any, across: int, up: int) -> Bbox:
        label.xyann = 5 * across, 5 * up
        label.set(ha=("center", "left", "right")[across], va=("center", "bottom", "top")[up])
        return label.get_window_extent()

    for label in labels:
        covered = {place: moved(label, *place).count_overlaps(taken) for place in PLACES}
        taken.append(moved(label, *min(covered, key=covered.__getitem__)))
