"""The plots of `kdedge tune` and `kdedge shrink`, as PNG bytes."""

from kdedge.report.plots import BLUE, COLOURS, MUTED, RED, Record, drawing, log_scale


def draw_sweeps(record: Record) -> bytes:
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


def draw_shrink(record: Record) -> bytes:
    models = {entry["name"]: (entry["latency_ms"], entry["val_acc"]) for entry in record["models"]}
    with drawing(4.6, 1) as (png, (axes,)):
        for entry in record["models"]:
            name, point = entry["name"], models[entry["name"]]
            if entry["parent"] in models:
                axes.plot(*zip(models[entry["parent"]], point), color=BLUE, alpha=0.25, linewidth=1)
            chosen = name == record["chosen"]
            colour = RED if chosen else COLOURS.get(name.split("-")[0], BLUE)
            axes.plot(*point, "*" if chosen else "o", color=colour, markersize=14 if chosen else 6)
            label = name.removeprefix("candidate") + ", chosen" * chosen
            axes.annotate(label, point, (0, 8), textcoords="offset points", ha="center", color=colour, fontsize=8)
        log_scale(axes, "x")
        axes.margins(0.1)
        axes.set(title="Accuracy against latency", xlabel="ms from frame to logits", ylabel="validation accuracy, %")
    return png.getvalue()
