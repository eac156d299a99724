"""The board's readings, and doctor."""

import json
import re
import subprocess
import sys

import pytest

from kdedge.cli import main
from kdedge.edge import board
from kdedge.edge.advice import install_advice
from kdedge.edge.doctor import checks
from kdedge.edge.doctor.probe import Outcome
from tests.device import REPO, doubles_folder, full_bundle, run, write_files
from tests.doubles import cuda

NANO = {
    "etc/nv_tegra_release": "# R32 (release), REVISION: 7.1, GCID: 1, BOARD: t210ref\n",
    "etc/nvpmodel.conf": "#< POWER_MODEL ID=7 NAME=x >\n< POWER_MODEL ID=0 NAME=MAXN >\n< POWER_MODEL ID=1 NAME=5W >\n",
    "var/lib/nvpmodel/status": "pmode:0001 fmode:fanNull",
    "proc/device-tree/model": "NVIDIA Jetson Nano Developer Kit\0",
    "proc/self/status": "Name:\tpython3\nVmRSS:\t  20480 kB\n",
    "sys/class/devfreq/57000000.gpu/cur_freq": "76800000\n",
    "sys/class/devfreq/57000000.gpu/min_freq": "76800000\n",
    "sys/class/devfreq/57000000.gpu/max_freq": "921600000\n",
    "sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": "918000\n",
    "sys/class/thermal/thermal_zone0/type": "GPU-therm\n",
    "sys/class/thermal/thermal_zone0/temp": "41500\n",
    "sys/class/thermal/thermal_zone1/type": "PMIC-Die\n",
    "sys/class/thermal/thermal_zone1/temp": "100000\n",
    "sys/bus/i2c/devices/6-0040/iio:device0/rail_name_0": "POM_5V_IN\n",
    "sys/bus/i2c/devices/6-0040/iio:device0/in_power0_input": "1897\n",
}
ORIN = {
    "etc/nv_tegra_release": "# R36 (release), REVISION: 3.0, GCID: 1\n",
    "etc/nvpmodel.conf": "< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=1 NAME=7W >\n",
    "var/lib/nvpmodel/status": "pmode:0000",
    "sys/class/devfreq/17000000.x/device/of_node/name": "ga10b\0",
    **{f"sys/class/devfreq/17000000.x/{name}_freq": "624750000" for name in ("cur", "min", "max")},
    "sys/class/thermal/thermal_zone0/temp": "-256000\n",
    "sys/class/thermal/thermal_zone1/temp/unreadable": "",
    "sys/bus/i2c/devices/1-0040/hwmon/hwmon3/in1_label": "VDD_IN\n",
    "sys/bus/i2c/devices/1-0040/hwmon/hwmon3/in1_input": "5000\n",
    "sys/bus/i2c/devices/1-0040/hwmon/hwmon3/curr1_input": "800\n",
}


@pytest.fixture
def become(monkeypatch, tmp_path):
    return lambda files: monkeypatch.setattr(board, "ROOT", write_files(tmp_path / "root", files))


def test_a_nano_is_read(become):
    become(NANO)
    facts = [board.describe()[key] for key in ("device", "l4t", "jetpack", "power_mode", "clocks_locked")]
    assert facts == ["NVIDIA Jetson Nano Developer Kit", "32.7.1", "4.6", "5W", False]
    assert board.sample() == {"temperature_c": 41.5, "cpu_mhz": 918, "gpu_mhz": 76.8, "memory_mb": 20, "power_mw": 1897}


def test_an_orin_is_read_and_its_sleeping_sensors_are_not(become):
    become(ORIN)
    assert [board.describe()[key] for key in ("jetpack", "power_mode", "clocks_locked")] == ["6.0", "15W", True]
    assert [board.sample()[key] for key in ("temperature_c", "gpu_mhz", "power_mw")] == [None, 624.75, 4000]


def test_what_a_machine_does_not_offer_is_none(become):
    become({"proc/cpuinfo": "processor\t: 0\nmodel name\t: Some CPU\n"})
    facts = [board.describe()[key] for key in ("device", "board", "l4t", "power_mode", "clocks_locked")]
    assert facts == ["Some CPU", None, None, None, None]
    assert set(board.sample().values()) == {None}


@pytest.mark.parametrize(
    ("files", "fixes"), [(NANO, ["sudo nvpmodel -m 0", "sudo jetson_clocks"]), (ORIN, [])], ids=["nano", "orin"]
)
def test_a_low_power_mode_and_loose_clocks_are_warnings(become, monkeypatch, capsys, files, fixes):
    become(files)
    monkeypatch.setattr(checks, "probe", lambda *_, **__: Outcome(True, "4.1.1"))
    assert main(["doctor", "--json"]) == 0
    warnings = [each for each in json.loads(capsys.readouterr().out)["findings"] if each["status"] != "ok"]
    assert [each["fix"].split("`")[1] for each in warnings] == fixes


def test_a_broken_jetson_gets_a_command_for_each_fault(become, monkeypatch, tmp_path, capsys):
    become(ORIN)
    crash = "import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
    libraries = {
        "numpy.py": crash + "if 'OPENBLAS_CORETYPE' not in os.environ: os.kill(os.getpid(), 4)",
        "cv2.py": "__version__ = '3.2.0'",
        **{f"{name}.py": "raise ModuleNotFoundError('none')" for name in ("tensorrt", "pycuda", "onnxruntime")},
    }
    monkeypatch.syspath_prepend(write_files(tmp_path / "site", libraries))
    monkeypatch.setenv("OPENBLAS_CORETYPE", "ARMV8")
    assert main(["doctor", "--json"]) == 1
    found = {each["name"]: each for each in json.loads(capsys.readouterr().out)["findings"]}
    assert [name for name in found if found[name]["status"] == "problem"] == ["NumPy", "OpenCV", "TensorRT", "PyCUDA"]
    assert "numpy==1.19.4" in found["NumPy"]["fix"] and "deploy/setup.sh" in found["PyCUDA"]["fix"]
    assert found["ONNX Runtime"]["status"] == "absent"


def test_a_venv_that_hides_tensorrt_is_named(become, monkeypatch):
    become(NANO)
    monkeypatch.setattr(sys, "prefix", "/home/line/venv")
    monkeypatch.setattr(sys, "path", ["/home/line/venv/lib/python3.6/site-packages"])
    assert "--system-site-packages /home/line/venv" in install_advice("tensorrt")
    sys.path.append("/usr/lib/python3.6/dist-packages")
    assert "apt-get install python3-libnvinfer" in install_advice("tensorrt")


def findings(capsys):
    main(["doctor", "--json"])
    return {each["name"]: each for each in json.loads(capsys.readouterr().out)["findings"]}


def test_a_thor_is_read(become):
    become(
        {"etc/nv_tegra_release": "# R38 (release), REVISION: 4.0", "sys/class/devfreq/gpu-gpc-0/cur_freq": "315000000"}
    )
    assert (board.describe()["jetpack"], board.sample()["gpu_mhz"]) == ("7.1", 315)


def test_an_agx_has_no_input_rail_so_its_rails_are_summed(become):
    monitor, files = "sys/bus/i2c/devices/1-0040/hwmon/hwmon1", {}
    for number, name, milliamperes in [(1, "VDD_GPU_SOC", 200), (2, "NC", 7), (3, "VIN_SYS_5V0", 50), (7, "sum", 250)]:
        values = {f"in{number}_label": name, f"in{number}_input": "20000", f"curr{number}_input": str(milliamperes)}
        files |= {f"{monitor}/{file}": text for file, text in values.items()}
    become(files)
    assert board.sample()["power_mw"] == 5000


def test_among_power_modes_of_equal_watts_the_one_with_most_cores_is_advised(become, monkeypatch, capsys):
    modes = enumerate(["MODE_15W_6CORE", "MODE_20W_2CORE", "MODE_20W_6CORE", "MODE_20W_4CORE"])
    become(ORIN | {"etc/nvpmodel.conf": "".join(f"< POWER_MODEL ID={n} NAME={name} >\n" for n, name in modes)})
    monkeypatch.setattr(checks, "probe", lambda *_, **__: Outcome(True, "4.1.1"))
    assert "nvpmodel -m 2" in findings(capsys)["Power mode"]["fix"]


CROWDED = "OSError: /lib/aarch64-linux-gnu/libGLdispatch.so.0: cannot allocate memory in static TLS block"


@pytest.mark.parametrize(
    ("code", "error", "name", "fix"),
    [
        ("import tensorrt", "ImportError: libnvdla_compiler.so: cannot open", "TensorRT", "nvidia-l4t-dla-compiler"),
        ("libGLdispatch", CROWDED, "Camera", "LD_PRELOAD=/lib/aarch64-linux-gnu/libGLdispatch.so.0`"),
    ],
)
def test_a_known_message_gets_its_own_cure(become, monkeypatch, capsys, code, error, name, fix):
    become(ORIN)
    monkeypatch.setattr(
        checks, "probe", lambda text, **_: Outcome(*((False, error) if code in text else (True, "4.5")))
    )
    assert fix in findings(capsys)[name]["fix"]


def test_a_board_that_the_script_refuses_is_not_sent_to_it(become):
    become({"etc/nv_tegra_release": "# R32 (release), REVISION: 5.1"})
    assert "JetPack 4.6" in install_advice("pycuda") and "setup.sh" not in install_advice("pycuda")


def test_the_cameras_library_is_loaded_before_tensorrt(tmp_path):
    subprocess.run(["gcc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libGLdispatch.so.0"], check=True)
    write_files(tmp_path, {"tensorrt.py": "exit(print('libGLdispatch' in open('/proc/self/maps').read()))"})
    code = "from kdedge.edge.backends.gpu import open_gpu; open_gpu()"
    assert run(sys.executable, "-c", code, cwd=REPO, PYTHONPATH=tmp_path, LD_LIBRARY_PATH=tmp_path).stdout == "True\n"


def test_the_self_test_times_the_model_and_a_whole_frame(tmp_path):
    slow = "lambda graph: (trt.onnx_network(graph)[0], lambda x, f=trt.onnx_network(graph)[1]: %s or f(x))"
    doubles = doubles_folder(tmp_path / "doubles", "11.4.0", cuda.ORIN, slow % "trt.time.sleep(0.001)")
    bundle = full_bundle(tmp_path / "bundle")
    done = run(sys.executable, bundle / "kdedge.pyz", "doctor", "--self-test", bundle, "--json", PYTHONPATH=doubles)
    for finding in json.loads(done.stdout)["findings"][-3:]:
        pattern = r"alone (\S+) ms, or (\S+) ms as a CUDA graph.*16x16 frame (\S+) ms, p99 (\S+) ms, (\d+) FPS"
        *times, fps = map(float, re.search(pattern, finding["detail"]).groups())
        assert finding["status"] == "ok" and min(times) >= 1 and fps <= 1000
