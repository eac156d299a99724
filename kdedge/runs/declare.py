"""A setting is declared once, as a dataclass field. Its flag, file key, default, check and help all come from there."""

import difflib
import json
import math
import sys
import typing
from collections.abc import Mapping
from dataclasses import Field, field, fields
from typing import Any

from kdedge.errors import KdedgeError
from kdedge.files import PathLike, read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def setting(default: Any, help: str, **rules: Any) -> Any:
    """`rules` may hold `choices`, the bounds `least`, `above` and `most`, `metavar`, and `section` to start one."""
    return field(default=default, metadata={"help": help, **rules})


def flag(name: str) -> str:
    return "--" + name.rstrip("_").replace("_", "-")


def kind(declared: Field[Any]) -> tuple[type, bool]:
    """The type of a setting's values, and whether it is a list of them."""
    inner = typing.get_args(declared.type)
    return inner[0] if inner else declared.type, typing.get_origin(declared.type) is tuple  # type: ignore[return-value]


def check(settings: Any, cls: type) -> None:
    """Bring each value of a frozen dataclass to its declared type, and refuse one that breaks its rules."""
    for declared in fields(cls):
        value = getattr(settings, declared.name)
        if value is None and declared.default is None:
            continue
        if kind(declared)[1]:
            value = tuple(_checked(each, declared) for each in (value if isinstance(value, list | tuple) else [value]))
        else:
            value = _checked(value, declared)
        object.__setattr__(settings, declared.name, value)


def _checked(value: Any, declared: Field[Any]) -> Any:
    wanted, rules = kind(declared)[0], declared.metadata

    def refuse(need: str) -> KdedgeError:
        return KdedgeError(f"{flag(declared.name)} must be {need}, not {value!r}.")

    if isinstance(value, bool) != (wanted is bool) or not isinstance(value, str | int | float) and wanted is not str:
        raise refuse("true or false" if wanted is bool else "text" if wanted is str else "a number")
    if wanted is str:
        if isinstance(value, list | tuple | dict):
            raise refuse("a single value")
        text = str(value).strip().lower() if "choices" in rules else str(value)
        if text not in rules.get("choices", [text]):
            raise refuse("one of " + ", ".join(rules["choices"]))
        return text
    try:
        number = float(value)
    except ValueError:
        raise refuse("a number, written with a point") from None
    if not math.isfinite(number) or (wanted is int and not number.is_integer()):
        raise refuse("a whole number" if wanted is int else "finite")
    if number < rules.get("least", -math.inf):
        raise refuse(f"at least {rules['least']}")
    if number <= rules.get("above", -math.inf):
        raise refuse(f"above {rules['above']}")
    if number > rules.get("most", math.inf):
        raise refuse(f"at most {rules['most']}")
    return wanted(number)


def named(values: Mapping[str, Any], cls: type, where: object) -> dict[str, Any]:
    """`values` under their fields' names, whatever their letter case, dashes or [section]."""
    names = {flag(declared.name): declared.name for declared in fields(cls)}
    found: dict[str, Any] = {}
    for key, value in values.items():
        spelt = flag(key.strip().lower().lstrip("-"))
        if spelt not in names and not isinstance(value, dict):
            close = difflib.get_close_matches(spelt, names, 1)
            hint = f" Did you mean {names[close[0]].rstrip('_')!r}?" if close else ""
            raise KdedgeError(f"{where}: there is no setting {key!r}.{hint}")
        if spelt in names and isinstance(value, dict):
            raise KdedgeError(f"{where}: {key!r} is a setting, so it cannot name a section.")
        for name, each in (named(value, cls, where) if isinstance(value, dict) else {names[spelt]: value}).items():
            if found.setdefault(name, each) != each:
                raise KdedgeError(f"{where} sets {name!r} twice, to {found[name]!r} and {each!r}.")
    return found


def read_toml(path: PathLike, cls: type) -> dict[str, Any]:
    try:
        values = named(tomllib.loads(read_text(path)), cls, path)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise KdedgeError(
            f"{path} is not valid TOML: {error}. Each line is name = value or a # comment; text goes in quotes "
            "('single' ones if it has backslashes), and decimals take a point."
        ) from None
    for name, value in values.items():
        # In "C:\new\teacher.pt" TOML reads \n and \t as control characters.
        if any(
            character in str(each)
            for each in (value if isinstance(value, list) else [value])
            for character in "\b\t\n\f\r"
        ):
            raise KdedgeError(f"{path}: {name} has a backslash inside double quotes. Use 'single' quotes there.")
    return values


def to_toml(values: Mapping[str, Any]) -> str:
    """JSON's strings, numbers and lists are valid TOML, but for a bare DEL."""
    lines = ((name.rstrip("_"), value) for name, value in values.items() if value is not None)
    return "".join(f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in lines).replace(
        "\x7f", "\\u007f"
    )
