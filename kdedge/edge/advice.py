"""How to get a missing library on this kind of machine. `doctor` and the back ends give the same advice."""

import re
import sys

from kdedge.edge import board

# NVIDIA's OpenCV, as Ubuntu 18.04's own python3-opencv is too old.
APT = {"numpy": "python3-numpy", "cv2": "libopencv-python", "tensorrt": "python3-libnvinfer"}
PIP = {"cv2": "opencv-python-headless", "tensorrt": "tensorrt pycuda"}
DLA_ADVICE = (
    "TensorRT lacks a library of the board's. On JetPack 6, run `sudo apt-get install nvidia-l4t-dla-compiler`, "
    "on the board itself and not in a container. JetPack 7 has no such library, and needs a TensorRT made for it."
)


def install_advice(module: str, error: str = "") -> str:
    """`error` is what the import said."""
    crowded = re.search(r"(\S+): cannot allocate memory in static TLS block", error)
    if crowded:
        return f"Load that library first: run `export LD_PRELOAD={crowded.group(1)}` before starting Python."
    if "libnvdla_compiler" in error:
        return DLA_ADVICE
    name = module.partition(".")[0]
    pip = f"python3 -m pip install {PIP.get(name, name)}"
    l4t = board.describe()["l4t"]
    if not l4t:
        on_jetson = " (it needs an NVIDIA GPU and the CUDA toolkit; on a Jetson, run deploy/setup.sh)"
        return f"Run `{pip}`{on_jetson if name in ('tensorrt', 'pycuda') else ''}."
    if [int(number) for number in l4t.split(".")[:2]] < [32, 6]:
        return f"L4T {l4t} is too old. Flash JetPack 4.6 or later."
    if name == "pycuda":  # the script knows which release this JetPack can compile
        return "Run `sudo deploy/setup.sh BUNDLE/kdedge.pyz`, which compiles it against /usr/local/cuda."
    if name in APT and _hides_system_packages():
        return (
            "This virtual environment hides JetPack's packages. "
            f"Run `/usr/bin/python3 -m venv --system-site-packages {sys.prefix}`."
        )
    return f"Run `sudo apt-get install {APT[name]}`, and use /usr/bin/python3." if name in APT else f"Run `{pip}`."


def _hides_system_packages() -> bool:
    return sys.prefix != sys.base_prefix and not any("dist-packages" in entry for entry in sys.path)
