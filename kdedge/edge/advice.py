"""How to get a missing library on this kind of machine. `doctor` and the back ends give the same advice."""

import sys

from kdedge.edge import board

# NVIDIA's OpenCV, as Ubuntu 18.04's own python3-opencv is too old.
APT = {"numpy": "python3-numpy", "cv2": "libopencv-python", "tensorrt": "python3-libnvinfer"}
PIP = {"cv2": "opencv-python-headless", "tensorrt": "tensorrt pycuda"}


def install_advice(module: str) -> str:
    name = module.partition(".")[0]
    pip = f"python3 -m pip install {PIP.get(name, name)}"
    if not board.describe()["l4t"]:
        on_jetson = " (it needs an NVIDIA GPU and the CUDA toolkit; on a Jetson, run deploy/setup.sh)"
        return f"Run `{pip}`{on_jetson if name in ('tensorrt', 'pycuda') else ''}."
    if name == "pycuda":
        # Later releases need Python 3.8, or a NumPy that does not build on 3.6.
        pip += "==2020.1 six --no-deps" if sys.version_info < (3, 8) else ""
        return f"Run deploy/setup.sh, or `PATH=/usr/local/cuda/bin:$PATH {pip}`."
    if name in APT and _hides_system_packages():
        return (
            "This virtual environment hides JetPack's packages. "
            f"Run `/usr/bin/python3 -m venv --system-site-packages {sys.prefix}`."
        )
    return f"Run `sudo apt-get install {APT[name]}`, and use /usr/bin/python3." if name in APT else f"Run `{pip}`."


def _hides_system_packages() -> bool:
    return sys.prefix != sys.base_prefix and not any("dist-packages" in entry for entry in sys.path)
