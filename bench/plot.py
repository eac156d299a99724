"""Quality against time for kdedge and its peers, from what the other benchmarks stored.

python bench/plot.py docs/quality.png
"""

import sys
from pathlib import Path

from kdedge.files import read_json, write_bytes
from kdedge.report.plots import BLUE, COLOURS, MUTED, RED, drawing, log_scale

SETS = {"elpv": "Solar cells (ELPV)", "tile": "Magnetic tiles", "screw": "Ball screw"}
ALONE = "The whole MobileNetV3-Small alone, hand-tuned"
GOOD_ONLY, ANOMALIB = "kdedge, from good photos only", "anomalib, from good photos only"
LABELS = {"kdedge": ((-6, 0), "right"), ALONE: ((-6, -3), "right"), ANOMALIB: ((0, 8), "center")}
STYLES = {
    "kdedge": {"color": BLUE, "marker": "o"},
    GOOD_ONLY: {"color": BLUE, "marker": "o", "markerfacecolor": "white"},
    ALONE: {"color": COLOURS["baseline"], "marker": "s"},
    ANOMALIB: {"color": RED, "marker": "^", "markerfacecolor": "white"},
}


def main(path: str) -> None:
    frames, peers, maps = (
        read_json(Path(__file__).parent / f"results/{name}.json") for name in ("frames", "peers", "maps")
    )
    with drawing(3.9, len(SETS)) as (png, panels):
        for axes, (data, title) in zip(panels, SETS.items()):
            timed, points = frames[data]["own"], []
            for name, entry in timed.items():
                family, _, label = name.partition(", ")
                if "test_auc" in entry:
                    points.append((family if family == "kdedge" else ALONE, label, entry["ms"], entry["test_auc"]))
                elif peer := peers.get(f"{name} {data}"):
                    points.append((ANOMALIB, name, entry["ms"], peer["auroc"]))
            if good := maps.get(f"good-only {data}"):
                points.append((GOOD_ONLY, "", points[0][2], good["auroc"][0]))
            for family, label, *point in points:
                axes.plot(*point, markersize=6, **STYLES[family])
                if label not in ("", "minimal", "shrunk"):  # those lie too close to the others for a name
                    offset, align = ((5, 5), "left") if label == "default" else LABELS[family]
                    style = {"fontsize": 7, "color": STYLES[family]["color"], "ha": align, "va": "center"}
                    axes.annotate(label, point, offset, textcoords="offset points", **style)
            axes.axvline(timed["YOLOv8n-cls"]["ms"], color=MUTED, linestyle=":", linewidth=1)
            axes.set(title=title, xlabel="ms from frame to decision", xlim=(0.03, 500))
            axes.margins(y=0.1)
            log_scale(axes, "x")
            axes.set_xticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
        panels[0].set_ylabel("test AUROC, %")
        keys = [
            panels[0].plot([], [], linestyle="", markersize=6, label=name, **style)[0] for name, style in STYLES.items()
        ]
        keys += panels[0].plot([], [], ":", color=MUTED, linewidth=1, label="YOLOv8n-cls, timed only")
        panels[0].figure.legend(handles=keys, loc="outside lower center", ncols=3)
    write_bytes(path, png.getvalue())


if __name__ == "__main__":
    main(sys.argv[1])
