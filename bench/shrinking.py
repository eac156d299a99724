"""What a search's winner really lost on the test split, beside what `kdedge shrink` estimated.

kdedge shrink RUN -o RUN2 && python bench/shrinking.py RUN RUN2
"""

import argparse

from record import store

from kdedge.distill.findings import lead
from kdedge.records import dump
from kdedge.runs.declare import flag
from kdedge.runs.run import Run
from kdedge.runs.shrinking import read_search


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Run)
    parser.add_argument("shrunk", type=Run)
    args = parser.parse_args()
    record, role = dump(read_search(args.shrunk.folder)), args.run.best_role()
    drop = lead(args.run.logits(role, "test"), args.shrunk.logits("student", "test"), args.run.split("test"))
    columns = ("parent", "move", "input", "size_mb", "latency_ms", "val_acc")
    figures = {
        "start": role,
        "chosen": record["chosen"],
        "test_acc": {
            role: args.run.summary().networks[role].test_acc,
            "chosen": args.shrunk.summary().student.test_acc,
        },
        "estimated_drop": record["drop"],
        "test_drop": dict(zip(("points", "low", "high"), drop)),
        "training_minutes": sum(entry["seconds"] for entry in record["models"]) / 60,
        "models": {entry["name"]: {name: entry[name] for name in columns} for entry in record["models"]},
    }
    goal = [f"{flag(name)} {record[name]:g}" for name in ("max_drop", "target_fps") if record[name] is not None]
    store("shrinking", " ".join([args.run.source.name, *goal]), figures)


if __name__ == "__main__":
    main()
