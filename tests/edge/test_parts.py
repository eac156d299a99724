"""Which photos are one part, by their looks."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kdedge.edge.parts import neighbours
from kdedge.edge.parts.grouping import Photo, _link, find_parts
from kdedge.edge.parts.memory import Memory
from kdedge.edge.parts.signature import count_bits, thumbnail
from tests.data.test_retakes import exposure
from tests.photos import FORMS, copy_of, grain


def parts_of(frames, memory=None):
    return find_parts([Photo.of(frame, "a", None) for frame in frames], np.array(list(map(thumbnail, frames))), memory)


def memory_of(frames):
    return Memory(likeness=parts_of(frames).likeness).including(
        np.array(list(map(thumbnail, frames))), [""] * len(frames)
    )


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1))
def test_bits_are_counted_as_numpy_counts_them(words):
    assert (count_bits(np.array(words, np.uint64)) == np.bitwise_count(np.array(words, np.uint64))).all()


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30))))
def test_chains_of_pairs_give_scipys_components(pairs):
    pairs = np.array(pairs, int).reshape(-1, 2)
    expected = connected_components(coo_array((np.ones(len(pairs)), pairs.T), (31, 31)), directed=False)[1]
    assert (np.unique(_link(31, pairs), return_inverse=True)[1] == expected).all()


@settings(max_examples=20)
@given(st.lists(st.integers(2, 20), min_size=3, max_size=12), st.integers(0, 10**6))
def test_retakes_are_found_whole_and_parts_are_never_mixed(counts, seed):
    shots = np.random.default_rng(seed).permutation(
        [(seed + part, n) for part, count in enumerate(counts) for n in range(count)]
    )
    found = parts_of([exposure(*shot) for shot in shots])
    assert len(set(zip(found.names, shots[:, 0]))) == len(set(found.names))
    assert found.unsettled or len(set(found.names)) == len(counts)


@pytest.mark.parametrize("count", [6, 40, 300])
@pytest.mark.parametrize("noise, play", [(1, 0), (2, 3), (6, 1), (6, 8)])
def test_parts_that_look_alike_in_a_fixture_stay_apart(count, noise, play):
    random, frames = np.random.default_rng(0), []
    for _ in range(count):
        disc = cv2.circle(np.full((64, 64), 60.0), (32 + random.integers(-play, play + 1, 2)).tolist(), 20, 180.0, -1)
        frames.append((disc + random.normal(0, noise, disc.shape)).astype(np.uint8))
    assert len(set(parts_of(frames).names)) == count


@pytest.mark.parametrize("every_pair", [0, 10**9], ids=["sorted", "every pair"])
@pytest.mark.parametrize("form", FORMS)
def test_copies_of_seen_photos_are_known_among_many_and_new_parts_are_not(form, every_pair, monkeypatch):
    monkeypatch.setattr(neighbours, "EVERY_PAIR", every_pair)
    frames = [grain(number) for number in range(400)]
    memory = Memory.from_bytes(memory_of(frames[:300]).to_bytes())
    found = parts_of([*(copy_of(frame, form, n) for n, frame in enumerate(frames[:50])), *frames[300:]], memory)
    assert found.known == [True] * 50 + [False] * 100


def test_the_memory_is_small_and_too_short_to_hold_a_picture():
    memory = memory_of([grain(number) for number in range(100)])
    assert len(memory.to_bytes()) < 100 * 400 and memory.signatures.sketch.shape[1] < 10 * 10
    assert memory.joined(memory).files == memory.files
