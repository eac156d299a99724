"""What a run's outcome means, in plain words. Every finding rests on validation images."""

from collections.abc import Mapping, Sequence

import numpy as np

from kdedge.data.splits import FEW_DEFECTS
from kdedge.edge.measures import selection_error
from kdedge.edge.parts import Sample
from kdedge.errors import some
from kdedge.runs.run import History, Run
from kdedge.stats import paired_interval, upper_bound

Lead = tuple[float, float, float]


def lead(first: np.ndarray, second: np.ndarray, samples: Sequence[Sample]) -> Lead:
    """How many points more accurate the first logits are than the second, with a paired 95% interval."""
    labels = np.array([sample.label for sample in samples])
    differences = (first.argmax(1) == labels).astype(int) - (second.argmax(1) == labels)
    return paired_interval(differences, [sample.part for sample in samples])


def _span(found: Lead) -> str:
    return f"{found[0]:+.1f} points, 95% interval {found[1]:+.1f} to {found[2]:+.1f}"


def findings(run: Run, logits: Mapping[str, np.ndarray], transformer_teacher: bool) -> list[str]:
    """`logits` has each role's answers on the validation split."""
    val, found = run.split("val"), []
    counts = [
        len({each.part for each in run.split(name) if run.classes[each.label] not in run.good})
        for name in ("val", "test")
    ]
    if run.good and min(counts) < FEW_DEFECTS:
        found.append(
            "val has {} defective parts and test has {}, so these figures prove little: even without an escape, the "
            "test could not rule out a rate of {:.0f}%.".format(*counts, upper_bound(0, counts[1]))
        )
    if not run.validates:
        return [*found, "The last epoch is kept, and export sets the threshold from the good validation parts alone."]
    if "baseline" in logits:
        gain = lead(logits["student"], logits["baseline"], val)
        errors = [selection_error(logits[role], run.labels("val")) for role in ("student", "baseline")]
        if errors[1] < errors[0] and run.may_take_baseline:
            found.append(
                "On validation images the distilled student has a higher error than the baseline ({:.3f} against "
                "{:.3f}), so `kdedge export` takes the baseline.".format(*errors)
            )
        elif gain[1] > 0:
            found.append(f"Distillation helped: on validation images the student beats the baseline ({_span(gain)}).")
        else:
            found.append(f"On validation images the student's lead over the baseline could be noise ({_span(gain)}).")
    if "baseline" in logits and "teacher" in logits and run.settings.map_teacher == "none":
        ahead = lead(logits["teacher"], logits["baseline"], val)
        if ahead[1] <= 0:
            found.append(
                f"The teacher is not clearly better than the baseline ({_span(ahead)}), so there may be little to "
                "distil. Give it more pixels (--teacher-size), more --teacher-epochs or more images."
            )
    labels = np.array([sample.label for sample in val])
    missed = sorted(set(labels.tolist()) - set(labels[logits["student"].argmax(1) == labels].tolist()))
    if missed:
        names = some([run.classes[label] for label in missed])
        found.append(
            f"The student gets no validation image of {names} right. Add images, or raise --balance or --size."
        )
    history = run.history("student")
    relations = [record["loss_irg"] for record in history if "loss_irg" in record]
    if len(relations) > 2 and min(relations[1:]) > 0.95 * relations[0]:
        found.append(
            "The IRG loss did not fall, though the teacher is frozen. Try --projector conv-bn or a higher --irg."
        )
    if relations and transformer_teacher:
        found.append("The teacher is a transformer, whose relations may not suit this student. Compare with --irg 0.")
    found += [
        f"The {role} overfits: its training accuracy rose while its validation accuracy fell. The best epoch was kept. "
        "Add images, --mixup, --jitter or --weight-decay before changing loss weights."
        for role in logits
        if _overfits(run.history(role))
    ]
    return found


def _overfits(history: History) -> bool:
    """The last quarter against the second, since single epochs are noisy."""
    quarter = len(history) // 4
    if quarter < 2:
        return False
    rise = {
        name: np.mean([late[name] - early[name] for early, late in zip(history[quarter:], history[-quarter:])])
        for name in ("train_acc", "val_acc")
    }
    return bool(rise["train_acc"] > 0 and rise["val_acc"] < -2)
