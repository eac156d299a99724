"""Score a run's networks, and write its summary. This is the only place where training reads test images."""

import numpy as np
import torch

from kdedge.distill.datamodule import DataModule
from kdedge.distill.evaluation import evaluate
from kdedge.distill.findings import findings, lead
from kdedge.edge import measures
from kdedge.edge.images.decode import read_image
from kdedge.edge.summary import Gain, NetworkSummary, Summary
from kdedge.errors import KdedgeError
from kdedge.files import write_array, write_csv, write_json
from kdedge.models.graph import latencies, to_onnx
from kdedge.models.network import Network
from kdedge.records import dump
from kdedge.runs.doubts import Doubt, doubts
from kdedge.runs.run import DOUBTS, ROLES, SUMMARY, Run, logits_file, weights_file


def summarise_run(data_module: DataModule) -> None:
    run, device = data_module.run, data_module.device
    networks = {role: run.network(role) for role in ROLES if weights_file(run.folder, role).exists()}
    splits = [split for split in ("val", "test") if run.split(split)]
    logits = {
        split: {role: _answers(data_module, role, networks[role], split) for role in networks} for split in splits
    }
    for role in sorted(networks.keys() - {"teacher"}):
        _answers(data_module, role, networks[role], "train")
    if not device.leads:
        return
    write_csv(run.folder / DOUBTS, [Doubt._fields, *doubts(run)])
    entries = {role: _described(run, role, network) for role, network in networks.items()}
    gain, held = None, splits[-1]
    if "baseline" in networks:
        gain = Gain(held, *lead(logits[held]["student"], logits[held]["baseline"], run.split(held)))
    transformer = "teacher" in networks and any(
        "Attention" in type(layer).__name__ for layer in networks["teacher"].modules()
    )
    summary = Summary(
        teacher=entries.get("teacher"),
        baseline=entries.get("baseline"),
        student=entries["student"],
        gain=gain,
        findings=findings(run, logits["val"], transformer),
        device=str(device),
        gpu_mb=round(torch.cuda.max_memory_reserved() / 1e6) if device.cuda else None,
    )
    write_json(run.folder / SUMMARY, dump(summary))


def _described(run: Run, role: str, network: Network) -> NetworkSummary:
    val = run.logits(role, "val"), run.labels("val")
    test = (run.logits(role, "test"), run.labels("test")) if run.split("test") else None
    size_mb, latency_ms = _cost(run, network)
    return NetworkSummary(
        architecture=network.architecture,
        input=network.preprocess.size,
        val_acc=measures.accuracy(*val),
        test_acc=measures.accuracy(*test) if test else None,
        val_auc=measures.auc(*val, run.rule),
        test_auc=measures.auc(*test, run.rule) if test else None,
        parameters=network.parameter_count,
        size_mb=size_mb,
        latency_ms=latency_ms,
        seconds=round(sum(record["seconds"] for record in run.history(role)), 1),
    )


def _answers(data_module: DataModule, role: str, network: Network, split: str) -> np.ndarray:
    """In float32, as the exported graph computes, for all but the teacher."""
    run, device = data_module.run, data_module.device
    path = logits_file(run.folder, role, split)
    if device.agree(path.exists()):
        return run.logits(role, split)
    dtype = device.dtype(network) if role == "teacher" else torch.float32
    logits = evaluate(network, data_module.images(split, network.preprocess), dtype)[: len(run.split(split))]
    if device.leads:
        write_array(path, logits)
    return logits


def _cost(run: Run, network: Network) -> tuple[float, float | None]:
    """The ONNX file's size, and the time for one of the user's frames on this CPU."""
    try:
        graph = to_onnx(network, run.classes)
    except KdedgeError:  # a transformer, for one, trains and teaches but does not export
        return round(4 * network.parameter_count / 1e6, 3), None
    frame = read_image(run.path(run.split("val")[0]))
    return round(len(graph) / 1e6, 3), round(latencies([(graph, network.preprocess)], frame)[0], 3)
