"""Flags made from a settings dataclass."""

import argparse
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from kdedge.files import as_text
from kdedge.runs.declare import flag, kind, read_toml


def add_settings(parser: argparse.ArgumentParser, cls: type, only: Sequence[str] | None = None) -> None:
    group: Any = parser
    for declared in fields(cls):
        rules, (wanted, many) = declared.metadata, kind(declared)
        if "section" in rules and only is None:
            group = parser.add_argument_group(rules["section"])
        if only is not None and declared.name not in only:
            continue
        default = ", ".join(map(str, declared.default)) if many else declared.default  # type: ignore[arg-type]
        shown = "" if default in (None, "") or wanted is bool else f" (default: {default})"
        options = {"dest": declared.name, "default": None, "help": (rules["help"] + shown).replace("%", "%%")}
        if wanted is bool:
            options["action"] = argparse.BooleanOptionalAction if declared.default else "store_true"
        else:
            options["metavar"] = "|".join(rules.get("choices", [rules.get("metavar", "N")]))
            options["action"] = "append" if many else "store"
            options["type"] = as_text if rules.get("metavar") in ("CLASS", "REGEX", "GLOB") else str
        group.add_argument(flag(declared.name), **options)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of the settings below; flags override it")


def given(args: argparse.Namespace, cls: type) -> dict[str, Any]:
    """The settings that the user stated, in the file or as flags."""
    values = read_toml(args.config, cls) if getattr(args, "config", None) else {}
    flags = {declared.name: getattr(args, declared.name, None) for declared in fields(cls)}
    return values | {name: value for name, value in flags.items() if value is not None}
