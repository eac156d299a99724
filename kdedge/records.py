"""Typed records to and from JSON. A record is a NamedTuple, and its annotations are its file format."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Callable, Type, TypeVar, get_type_hints

T = TypeVar("T")
_PLAIN = {str: (str,), bool: (bool,), int: (int,), float: (int, float)}


def load(kind: Type[T], value: Any) -> T:
    """Raises TypeError or ValueError where `value` does not fit. Keys that the record lacks are passed over.

    A record with a `validate` method has it called. A class that is no NamedTuple gets the keys as keywords.
    """
    return _reader(kind)(value)  # type: ignore[arg-type]


def dump(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, (list, tuple)) and not hasattr(value, "_asdict"):
        return [dump(each) for each in value]
    fields = value if isinstance(value, dict) else value._asdict() if hasattr(value, "_asdict") else vars(value)
    return {name: dump(each) for name, each in fields.items()}


@lru_cache(maxsize=None)
def _reader(kind: Any) -> Callable[[Any], Any]:
    inner, origin = list(getattr(kind, "__args__", None) or ()), getattr(kind, "__origin__", None)
    if kind is Any:
        return lambda value: value
    if kind in _PLAIN:
        return lambda value: _expect(value, *_PLAIN[kind])
    if type(None) in inner:
        present = _reader(inner[0])
        return lambda value: None if value is None else present(value)
    if origin is None:
        return _record_reader(kind) if hasattr(kind, "_fields") else lambda value: kind(**value)
    if issubclass(origin, Mapping):
        entry = _reader(inner[1])
        return lambda value: {name: entry(each) for name, each in _expect(value, dict).items()}
    element = _reader(inner[0])
    collect = next((each for each in (tuple, frozenset) if issubclass(origin, each)), list)
    return lambda value: collect(map(element, _expect(value, list, tuple)))


def _record_reader(kind: Any) -> Callable[[Any], Any]:
    readers = {name: _reader(hint) for name, hint in get_type_hints(kind).items()}

    def read(value: Any) -> Any:
        record = kind(**{name: readers[name](each) for name, each in _expect(value, dict).items() if name in readers})
        if hasattr(record, "validate"):
            record.validate()
        return record

    return read


def _expect(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{value!r:.40} is not of the type {kinds[-1].__name__}")
    return value
