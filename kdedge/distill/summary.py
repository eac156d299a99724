"""Score a run's networks, and write its summary. This is the only place where training reads test images."""

from typing import Any

import numpy as np
import torch

from kdedge.data.decode import read_image
from kdedge.distill.course import Course
from kdedge.distill.evaluation import evaluate
from kdedge.distill.findings import findings, lead
from kdedge.errors import KdedgeError
from kdedge.files import write_array, write_json
from kdedge.model import scores
from kdedge.model.graph import latencies, to_onnx
from kdedge.model.network import Network
from kdedge.model.run import ROLES, SUMMARY, Run, logits_file, weights_file


def summarise_run(course: Course) -> None:
    run, device = course.run, course.device
    networks = {role: run.network(role) for role in ROLES if weights_file(run.folder, role).exists()}
    splits = [split for split in ("val", "test") if run.split(split)]
    logits = {split: {role: _answers(course, role, networks[role], split) for role in networks} for split in splits}
    if not device.leads:
        return
    good = [run.classes.index(name) for name in run.good]
    summary: dict[str, Any] = dict.fromkeys(ROLES)
    for role, network in networks.items():
        entry: dict[str, Any] = {
            "architecture": network.architecture,
            "input": f"{network.preprocess.width}x{network.preprocess.height}",
        }
        entry |= dict.fromkeys(("val_acc", "test_acc", "val_auc", "test_auc"))
        for split in splits:
            entry[f"{split}_acc"] = scores.accuracy(logits[split][role], course.labels(split))
            entry[f"{split}_auc"] = scores.auc(logits[split][role], course.labels(split), good)
        seconds = round(sum(record["seconds"] for record in run.history(role)), 1)
        summary[role] = entry | {"parameters": network.parameter_count, "seconds": seconds} | _cost(run, network)
    summary["gain"] = None
    if "baseline" in networks:
        gain = lead(logits[splits[-1]]["student"], logits[splits[-1]]["baseline"], run.split(splits[-1]))
        summary["gain"] = {"split": splits[-1], **dict(zip(("points", "low", "high"), gain))}
    transformer = "teacher" in networks and any(
        "Attention" in type(layer).__name__ for layer in networks["teacher"].modules()
    )
    summary["gpu_mb"] = round(torch.cuda.max_memory_reserved() / 1e6) if device.cuda else None
    write_json(
        run.folder / SUMMARY, summary | {"findings": findings(run, logits["val"], transformer), "device": str(device)}
    )


def _answers(course: Course, role: str, network: Network, split: str) -> np.ndarray:
    """In float32, as the exported graph computes, for all but the teacher."""
    run, device = course.run, course.device
    path = logits_file(run.folder, role, split)
    if device.agree(path.exists()):
        return run.logits(role, split)
    dtype = device.dtype(network) if role == "teacher" else torch.float32
    logits = evaluate(network, course.images(split, network.preprocess), dtype)
    if device.leads:
        write_array(path, logits)
    return logits


def _cost(run: Run, network: Network) -> dict[str, float | None]:
    """The ONNX file's size, and the time for one of the user's frames on this CPU."""
    try:
        graph = to_onnx(network, run.classes)
    except KdedgeError:  # a transformer, for one, trains and teaches but does not export
        return {"size_mb": round(4 * network.parameter_count / 1e6, 3), "latency_ms": None}
    frame = read_image(run.path(run.split("val")[0]))
    return {
        "size_mb": round(len(graph) / 1e6, 3),
        "latency_ms": round(latencies([(graph, network.preprocess)], frame)[0], 3),
    }
