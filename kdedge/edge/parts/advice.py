"""What to tell a user whose photos cannot be sorted into parts by their looks."""

import os
import re
from typing import Optional, Sequence

from kdedge.edge.parts.grouping import CROWD
from kdedge.errors import some

EACH_ITS_OWN = "'.*/.*'"
_FIELD = "[^_ .-]+"
_SEPARATOR = "[_ .-]+"


def group_advice(classes: Sequence[str], names: Sequence[str]) -> str:
    """`names` are those of all the photos."""
    pattern = fitting_pattern(names)
    fits = f", such as --group '{pattern}', which finds {len(_found(pattern, names))} parts here" if pattern else ""
    return (
        f"The photos of {some(classes)} look like very few parts, so kdedge cannot tell how many they show. Say which "
        f"are one part with --group or a table's group column{fits}. If each photo is of a part of its own, "
        f"use --group {EACH_ITS_OWN}."
    )


def fitting_pattern(names: Sequence[str]) -> Optional[str]:
    """The first of the usual ways to name a part that gives several parts, of several photos each."""
    patterns = [r"(.*)\.rf\.", r"^(.*)[_ -]\d+\.\w+$"]
    patterns += [f"^{(_FIELD + _SEPARATOR) * place}({_FIELD})" for place in range(5)]
    patterns += [r"^(.*/.*)/"] if len({name.rpartition("/")[0] for name in names}) > CROWD else []
    sample = names[:: 1 + len(names) // 20000]
    counts = {pattern: len(_found(pattern, sample)) for pattern in patterns}
    fitting = [pattern for pattern in patterns if 1 < counts[pattern] <= len(sample) / 3]
    return fitting[0] if fitting else None


def _found(pattern: str, names: Sequence[str]) -> set:
    """The groups, or none if the pattern misses a name."""
    matches = [
        re.search(pattern, os.path.basename(name)) or ("/" in pattern and re.search(pattern, name)) for name in names
    ]
    return {match.group(1) for match in matches if match} if all(matches) else set()
