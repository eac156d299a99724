"""What each loss and method earns the whole network, over the same network trained alone.

python bench/ablation.py DATA WORK [--seeds N] [--jobs N] [--rows REGEX] [--case NAME] [options of kdedge distill]

WORK may be that of `bench/accuracy.py --head whole`, whose runs are the default row here. All rows share that teacher.
"""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from accuracy import distilled, gain, right, scored
from record import store

from kdedge.runs.run import Run

DEFAULT = "logits, labels and IRG"
LIVE = "fresh views, as with a live teacher"
TWO = "two teachers, with ResNet18 as trained alone"
SAME_NETWORK = {
    "teacher only": "--alpha 1 --irg 0",
    "logits and labels": "--irg 0",
    "labels and IRG, relation form": "--alpha 0",
    "labels and IRG, graph form": "--alpha 0 --irg-form graph",
    LIVE: "--views 1000",  # a new view in every epoch, which the teacher labels once for all seeds
}
OWN_BASELINE = {
    "a random start": "--no-pretrained",
    "ResNet18": "--student resnet18",
    "even light": "--light 0.1 --shading 0",
}
SLOW = ("a random start", "ResNet18")  # these get one seed, as do the rows with other teachers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time; a large GPU has room for several")
    parser.add_argument("--rows", default="", help="besides the default row, only those whose names match this")
    parser.add_argument("--case", help="the name to store the figures under (default: DATA's)")
    args, options = parser.parse_known_args()
    options.append("--head=whole")
    first = distilled(args.data, args.work / "seed0", "--seed=0", *options).folder
    taught = ["--teacher", first]
    rows = {DEFAULT: taught}
    rows |= {name: [*taught, "--no-baseline", *flags.split()] for name, flags in SAME_NETWORK.items()}
    rows |= {name: [*taught, *flags.split()] for name, flags in OWN_BASELINE.items()}
    once = {
        "self-distillation": ["--teacher", first / "student.safetensors"],
        "mutual, with a second student": ["--teacher", "none", "--mutual", "mobilenet_v3_small"],
        TWO: [*taught, "--teacher", args.work / "ResNet18/seed0/baseline.safetensors"],
    }
    rows |= {name: [*flags, "--no-baseline"] for name, flags in once.items()}
    chosen = [name for name in rows if name == DEFAULT or re.search(args.rows, name)]

    def run(name: str, seed: int) -> Run:
        if (name, seed) == (DEFAULT, 0):
            return Run(first)
        folder = args.work if name == DEFAULT else args.work / name
        return distilled(args.data, folder / f"seed{seed}", f"--seed={seed}", *rows[name], *options)

    if TWO in chosen:
        run("ResNet18", 0)
    seeds = dict.fromkeys(rows, args.seeds) | dict.fromkeys([*once, *SLOW], 1)
    with ThreadPoolExecutor(args.jobs) as pool:
        started = {name: [pool.submit(run, name, seed) for seed in range(seeds[name])] for name in chosen}
    runs = {name: [each.result() for each in futures] for name, futures in started.items()}
    figures = {"teacher": scored(runs[DEFAULT][:1], "teacher"), "alone": scored(runs[DEFAULT], "baseline")}
    for name, found in runs.items():
        if name in OWN_BASELINE:
            figures[f"{name}, alone"] = scored(found, "baseline")
        alone = right(found if name in OWN_BASELINE else runs[DEFAULT], "baseline")
        figures[name] = scored(found, "student") | {"gain": gain(found, alone)}
    if LIVE in runs:
        figures["stored views against fresh ones"] = gain(runs[DEFAULT], right(runs[LIVE], "student"))
    store("ablation", args.case or args.data.name, figures)


if __name__ == "__main__":
    main()
