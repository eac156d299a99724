import json
from typing import Dict, FrozenSet, List, NamedTuple, Optional, Tuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kdedge.records import dump, load


class Inner(NamedTuple):
    size: Tuple[int, int]
    names: FrozenSet[str]


class Outer(NamedTuple):
    inner: Optional[Inner]
    table: Dict[str, List[Inner]]
    note: str | None = None


@given(st.from_type(Outer))
def test_a_record_comes_back_from_json_as_it_was(record):
    assert load(Outer, json.loads(json.dumps(dump(record)))) == record


@pytest.mark.parametrize("content", [{}, [], {"inner": 3, "table": {}}, {"inner": {"size": ["1"], "names": []}}])
def test_what_does_not_fit_is_refused(content):
    with pytest.raises(TypeError):
        load(Outer, content)


def test_a_key_from_a_later_release_is_passed_over():
    assert load(Outer, {"inner": None, "table": {}, "new": 1}) == Outer(None, {}, None)
