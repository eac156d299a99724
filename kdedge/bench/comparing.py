"""Models side by side, and a paired test that a new one is no worse than an old one."""

from collections import Counter
from typing import Any, Dict, Iterator, List, Optional, Sequence, Tuple

from kdedge.bench.checks import judge, known_parts, overall, soundness
from kdedge.bench.contenders import Contender, read_contender, share_images
from kdedge.bench.limits import Limits
from kdedge.edge.images.names import key
from kdedge.edge.measures import Answer, is_judged, misjudged
from kdedge.edge.report import INCONCLUSIVE, Check
from kdedge.errors import KdedgeError, some
from kdedge.files import PathLike
from kdedge.stats import paired_bound

Pairs = List[Tuple[Answer, Answer]]


def compare(*sources: PathLike, margin: Optional[float] = None, confidence: Optional[float] = None) -> Dict[str, Any]:
    """Set runs, reports or result logs side by side, and list where each later one decides otherwise than the first.

    With a `margin`, in points, there are two sources, old and new, and the result has a verdict.
    """
    confidence = Limits(confidence=confidence).confidence
    if margin is not None and not 0 <= margin <= 100:
        raise KdedgeError(f"--margin is in points, from 0 to 100, not {margin:g}.")
    if margin is not None and len(sources) != 2:
        raise KdedgeError("--margin needs two runs or reports: the old one, then the new one.")
    if not sources:
        raise KdedgeError("There is nothing to compare.")
    entries = share_images([read_contender(source) for source in sources])
    old = entries[0]
    checks = [] if margin is None else list(_no_worse(old, entries[1], margin, confidence))
    return {
        "verdict": overall(checks),
        "checks": [check._asdict() for check in checks],
        "entries": [{"name": entry.name, **entry.figures} for entry in entries],
        "changes": [_changes(old, new) for new in entries[1:] if old.answers and new.answers],
    }


def _pairs(old: Contender, new: Contender) -> Pairs:
    """The images that both answered, which neither has seen. Where their labels were corrected, the new ones hold."""
    spelling = {key(name): name for name in new.classes}
    before = {answer.hash: answer for answer in old.answers or ()}
    pairs = []
    for answer in new.answers or ():
        if answer.hash in before:
            answer = answer._replace(truth=spelling.get(key(answer.truth), answer.truth))
            earlier = before[answer.hash]
            label = earlier.label and spelling.get(key(earlier.label), earlier.label)
            pairs.append((earlier._replace(truth=answer.truth, label=label), answer))
    return pairs


def _changes(old: Contender, new: Contender) -> Dict[str, Any]:
    good = new.good if old.good else ()

    def outcome(answer: Answer) -> Optional[str]:
        return ("accepted" if answer.accepted else "rejected") if good else answer.label

    pairs = _pairs(old, new)
    changed = [
        {
            "path": after.path,
            "truth": after.truth,
            "old": outcome(before),
            "new": outcome(after),
            "change": {1: "worse", 0: "still wrong", -1: "better"}[misjudged(after, good) - misjudged(before, good)],
        }
        for before, after in pairs
        if outcome(before) != outcome(after)
    ]
    changed.sort(key=lambda change: (change["change"] != "worse", change["truth"] in good))  # new escapes first
    differences = list(_differences(old, new))
    return {
        "old": old.name,
        "new": new.name,
        "shared_images": len(pairs),
        "differences": differences,
        "changed": changed,
    }


def _differences(old: Contender, new: Contender) -> Iterator[str]:
    """Why their own figures, side by side, do not rest on the same images and labels."""
    before, after = ({answer.hash: answer for answer in each.answers or ()} for each in (old, new))
    for name, own, other in ((old.name, before, after), (new.name, after, before)):
        alone = Counter(answer.truth for digest, answer in own.items() if digest not in other)
        if alone:
            counts = some([f"{count} of {truth}" for truth, count in sorted(alone.items())])
            yield f"Only {name} scored {sum(alone.values())} of its images: {counts}."
    relabelled = [each.path for digest, each in after.items() if key(before.get(digest, each).truth) != key(each.truth)]
    if relabelled:
        yield f"{len(relabelled)} images have another label in {new.name}, and that one holds: {some(relabelled, 3)}."


def _no_worse(old: Contender, new: Contender, margin: float, confidence: float) -> Iterator[Check]:
    for entry in (old, new):
        if entry.answers is None:
            raise KdedgeError(f"--margin needs each image's answer, and {entry.name} is a log. Give a run or a report.")
    common = set(map(key, old.classes)) & set(map(key, new.classes))
    if set(map(key, old.good)) & common != set(map(key, new.good)) & common:
        raise KdedgeError(f"{old.name} and {new.name} disagree on which classes are good, so they do different jobs.")
    pairs = _pairs(old, new)
    if not pairs:
        raise KdedgeError(
            f"{old.name} and {new.name} share no image that neither has seen. Gate both on the same data."
        )
    if new.good:
        sets = [
            (
                "escapes",
                "Rise in escapes",
                [pair for pair in pairs if pair[1].truth not in new.good and is_judged(pair[1])],
            ),
            ("false_rejects", "Rise in false rejects", [pair for pair in pairs if pair[1].truth in new.good]),
        ]
    else:
        sets = [("accuracy", "Drop in accuracy", [pair for pair in pairs if key(pair[1].truth) in common])]
    for name, title, chosen in sets:
        yield _paired_check(name, title, chosen, new.good, margin, confidence)
    if new.report:
        yield from soundness(new.report)
        yield from known_parts(new.report)


def _paired_check(name: str, title: str, pairs: Pairs, good: Sequence[str], margin: float, confidence: float) -> Check:
    if not pairs:
        return judge(name, title, "points", margin, None, None)._replace(note="They share no image of this kind.")
    before, after = ([misjudged(answer, good) for answer in side] for side in zip(*pairs))
    # Where only one of the two was gated with --group, its parts are the ones to count.
    parts = min(([answer.part for answer in side] for side in zip(*pairs)), key=lambda parts: len(set(parts)))
    observed = round(100 * (sum(after) - sum(before)) / len(pairs), 9)
    bound = paired_bound(before, after, parts, confidence) if confidence else observed
    check = judge(name, title, "points", margin, observed, bound)
    advice = " More parts, or a wider margin, would settle it." * (check.verdict == INCONCLUSIVE)
    return check._replace(note=f"From {sum(before)} to {sum(after)} errors in {len(pairs)} images.{advice}")
