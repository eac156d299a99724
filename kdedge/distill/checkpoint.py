"""Where training stands after an epoch, saved so that a resumed run goes on exactly as an unbroken one would."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from kdedge.files import blaming
from kdedge.models.storage import load_tensors, save_tensors
from kdedge.runs.run import History


@dataclass
class State:
    task: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    history: History = field(default_factory=list)
    best: dict[str, Tensor] = field(default_factory=dict)  # the kept network's weights at its best epoch

    def save(self, path: Path) -> None:
        tensors = {f"now/{name}": values for name, values in self.task.state_dict().items()}
        tensors |= {f"best/{name}": values for name, values in self.best.items()}
        for name, parameter in self.task.named_parameters():
            tensors |= {f"{name}/{key}": values for key, values in self.optimizer.state.get(parameter, {}).items()}
        save_tensors(path, tensors, {"history": self.history, "scaler": self.scaler.state_dict()})

    def load(self, path: Path) -> None:
        tensors, about = load_tensors(path)
        parts: dict[str, dict[str, Tensor]] = {}
        with blaming(path):
            for name, values in tensors.items():
                part, key = name.split("/")
                parts.setdefault(part, {})[key] = values
            self.task.load_state_dict(parts["now"])
            self.best, self.history = parts["best"], about["history"]  # type: ignore[index]
            self.scaler.load_state_dict(about["scaler"])  # type: ignore[index]
        for name, parameter in self.task.named_parameters():
            for key, values in parts.get(name, {}).items():
                # A fused optimiser takes it for granted that its moments have the parameter's memory layout.
                home = torch.empty_like(parameter) if values.ndim else values.to(parameter.device)
                self.optimizer.state[parameter][key] = home.copy_(values)
