import argparse
import json
from typing import Any

from kdedge.cli import ERROR, shared
from kdedge.cli.workstation.settings import add_settings, given
from kdedge.runs.settings import Settings
from kdedge.wording import table

SHAPE = ("size", "roi", "defect_px", "white_level")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help=shared.DATA_HELP)
    parser.add_argument("--json", action="store_true", help="print everything, as JSON")
    add_settings(parser, Settings, only=("good", "group", "exclude", "skip_masks", "images", "one_camera", *SHAPE))


def main(args: argparse.Namespace) -> int:
    from kdedge.data import audit

    settings = Settings(**given(args, Settings))
    shape = {name: getattr(settings, name) for name in SHAPE}
    found = audit(args.data, settings.selection, settings.good, settings.one_camera, **shape)
    print(json.dumps(found, indent=1) if args.json else _text(found))
    return ERROR if found["problems"] else 0


def _text(found: dict[str, Any]) -> str:
    preprocess, copies, escape = found["input"], found["copies"], found["provable_escape"]
    sizes = [f"{size} ({count})" for size, count in found["sizes"].items()]
    facts = {
        "Images": f"{found['images']}, with {found['excluded']} more excluded and {len(found['masks'])} masks",
        "Splits": f"{' and '.join(found['splits_made'])} made by kdedge" if found["splits_made"] else "as given",
        "Sizes": ", ".join(sizes[:3]) + (f" and {len(sizes) - 3} more" if len(sizes) > 3 else ""),
        "Channels": ", ".join(f"{name} ({count})" for name, count in found["channels"].items()),
        "Depth": ", ".join(f"{bits} bits ({count})" for bits, count in found["bit_depths"].items())
        + (f", white at {preprocess['white_level']}" if "16" in found["bit_depths"] else ""),
        "Input": f"{preprocess['width']}x{preprocess['height']}x{preprocess['channels']}; frames shrink "
        f"{found['shrink']['median']:g} times, at most {found['shrink']['max']:g}",
        "Copies": f"{copies['exact']} exact, {copies['near']} near; {copies['across_splits']} sets cross splits, "
        f"{copies['two_labels']} carry two labels",
        "Escapes": f"{escape['defective_parts']} defective test parts can prove no rate under {escape['percent']:g}% "
        f"(with {', '.join(escape['good'])} as good)",
    }
    counts = [[name, *map(str, splits.values())] for name, splits in found["classes"].items()]
    lines = [table([["class", "train", "val", "test"], *counts]), ""]
    lines += [f"{name:<9} {text}" for name, text in facts.items()]
    lines += [f"Warning: {text}" for text in found["warnings"]] + [f"Problem: {text}" for text in found["problems"]]
    return "\n".join(lines)
