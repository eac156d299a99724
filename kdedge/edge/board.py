"""What this machine is and how it is doing, from the files that Linux offers. None stands for what it does not."""

import os
import platform
import re
from functools import lru_cache
from pathlib import Path
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

ROOT = Path("/")
# By L4T's major and minor version.
JETPACKS = {
    "32.6": "4.6",
    "32.7": "4.6",
    "35.1": "5.0",
    **{f"35.{minor}": "5.1" for minor in range(2, 7)},
    "36.2": "6.0",
    "36.3": "6.0",
    "36.4": "6.1 or 6.2",
    "36.5": "6.2",
    "38.2": "7.0",
    "38.4": "7.1",
    "39.2": "7.2",
}
GPU_NAMES = ("gpu", "gv11b", "gp10b", "ga10b", "gpu-gpc-0")
INPUT_RAILS = ("POM_5V_IN", "VDD_IN")  # the whole module's draw
CAMERA_LIBRARY = "libGLdispatch.so.0"  # NVIDIA's GStreamer plugins link to it


class PowerMode(NamedTuple):
    number: int
    name: str


def describe() -> Dict[str, Any]:
    cpu = _find(r"^model name\s*:\s*(.+)", "proc/cpuinfo") or platform.processor() or platform.machine()
    board = _text(ROOT / "proc/device-tree/model") or None
    release = re.match(r"# R(\d+) .*?REVISION: (\d+)([\d.]*)", _text(ROOT / "etc/nv_tegra_release"))
    gpu = _sensors(ROOT)[2]
    lowest, highest = (_number(gpu[0].with_name(name)) if gpu else None for name in ("min_freq", "max_freq"))
    memory = _find(r"^MemTotal:\s*(\d+)", "proc/meminfo")
    return {
        "device": board or cpu,
        "machine": platform.machine(),
        "cpu": cpu,
        "cores": os.cpu_count(),
        "total_memory_mb": int(memory) // 1024 if memory else None,
        "os": _find(r'^PRETTY_NAME="?([^"\n]+)', "etc/os-release") or f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
        "board": board,
        "l4t": "{}.{}{}".format(*release.groups()) if release else None,
        "jetpack": JETPACKS.get("{}.{}".format(*release.groups())) if release else None,
        "power_mode": power_modes().get(int(_find(r"pmode:(\d+)", "var/lib/nvpmodel/status") or -1)),
        "clocks_locked": lowest == highest if lowest and highest else None,
    }


def power_modes() -> Dict[int, str]:
    """The board's modes, by the number that `nvpmodel -m` takes."""
    found = re.findall(r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", _text(ROOT / "etc/nvpmodel.conf"), re.M)
    return {int(number): name for number, name in found}


def faster_power_mode() -> Optional[PowerMode]:
    """The board's fastest mode, where it is in a slower one."""
    now = describe()["power_mode"]
    best = max((PowerMode(*mode) for mode in power_modes().items()), key=lambda mode: _speed(mode.name), default=None)
    return best if now and best and _speed(best.name) > _speed(now) else None


def _speed(mode: str) -> Tuple[float, int]:
    """Watts, then cores. Modes are named MAXN, MAXN_SUPER, 5W or MODE_15W_6CORE."""
    watts, cores = (int((re.findall(rf"(\d+){unit}", mode) or [0])[0]) for unit in ("W", "CORE"))
    return float("inf") if "MAXN" in mode else watts, cores


def sample() -> Dict[str, Optional[float]]:
    """The hottest sensor, the fastest core, the GPU's clock, this process's memory and the module's power."""
    zones, cores, gpu = _sensors(ROOT)
    resident = _find(r"^VmRSS:\s*(\d+)", "proc/self/status")
    draws = [_milliwatts(rail) for rail in _rails(ROOT)]
    return {
        "temperature_c": _highest(zones, 1e3),
        "cpu_mhz": _highest(cores, 1e3),
        "gpu_mhz": _highest(gpu, 1e6),
        "memory_mb": int(resident) / 1024 if resident else None,
        "power_mw": sum(filter(None, draws)) if draws and None not in draws else None,
    }


@lru_cache(maxsize=None)
def _sensors(root: Path) -> Tuple[List[Path], ...]:
    """The files for temperatures, CPU clocks and the GPU clock, searched for once."""
    # The PMIC's zone gives a fixed 100 C.
    zones = [
        zone / "temp" for zone in root.glob("sys/class/thermal/thermal_zone*") if "PMIC" not in _text(zone / "type")
    ]
    cores = list(root.glob("sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq"))
    gpu = [
        device / "cur_freq"
        for device in sorted(root.glob("sys/class/devfreq/*"))
        if _text(device / "device/of_node/name") in GPU_NAMES or device.name.rpartition(".")[2] in GPU_NAMES
    ]
    return zones, cores, gpu


@lru_cache(maxsize=None)
def _rails(root: Path) -> List[List[Path]]:
    """The files of the input rail. An AGX board has none, so there they are those of every connected rail."""
    rails = {}
    for label in root.glob("sys/bus/i2c/devices/*/iio*/rail_name_[0-2]"):  # JetPack 4
        rails[_text(label)] = [label.with_name(f"in_power{label.name[-1]}_input")]
    for label in root.glob("sys/bus/i2c/devices/*/hwmon/hwmon*/in[1-3]_label"):
        rails[_text(label)] = [label.with_name(f"{kind}{label.name[2]}_input") for kind in ("in", "curr")]
    inputs = [files for name, files in rails.items() if name in INPUT_RAILS]
    return inputs[:1] or [files for name, files in rails.items() if name != "NC"]


def _milliwatts(rail: List[Path]) -> Optional[float]:
    """From one file in milliwatts, or two in millivolts and milliamperes."""
    readings = [value for value in map(_number, rail) if value is not None]
    if len(readings) < len(rail):
        return None
    return readings[0] if len(readings) == 1 else readings[0] * readings[1] / 1000


def _highest(paths: List[Path], unit: float) -> Optional[float]:
    """A sensor that is switched off reads -256 C, or fails."""
    return max(
        (value / unit for value in map(_number, paths) if value is not None and value > -100 * unit), default=None
    )


def _number(path: Path) -> Optional[float]:
    text = _text(path)
    return float(text) if re.fullmatch(r"-?\d+", text) else None


def _find(pattern: str, file: str) -> Optional[str]:
    match = re.search(pattern, _text(ROOT / file), re.M)
    return match.group(1) if match else None


def _text(path: Path) -> str:
    try:
        with path.open("rb", buffering=0) as file:
            return (file.read() or b"").decode("utf-8", "replace").strip("\0 \n")  # None from a sensor that sleeps
    except OSError:
        return ""
