#!/usr/bin/env bash
# Sets up a Jetson (JetPack 4.6 or later) to build engines and run bundles.
set -euo pipefail

usage() {
  cat >&2 <<'END'
usage: sudo setup.sh PYZ             with a network; PYZ is the kdedge.pyz of a bundle that you made
       sudo setup.sh PYZ --save KIT  the same, and keep in the folder KIT all that had to be fetched
       sudo setup.sh PYZ --from KIT  with no network, from a KIT saved on a fresh board with the same JetPack
END
  exit 2
}
fail() { echo "setup.sh: $*" >&2; exit 2; }
trap 'fail "stopped at line $LINENO. It is safe to run again."' ERR

[[ $# == 1 || ($# == 3 && ($2 == --save || $2 == --from)) ]] || usage
pyz=$1 mode=${2:-} kit=${3:-}
root=${DESTDIR:-}
home=$root/usr/local/lib/kdedge
bin=$root/usr/local/bin
python=${PYTHON:-/usr/bin/python3} # JetPack's TensorRT is for the system's Python only

[[ -f $pyz ]] || fail "$pyz is not a file. Give the kdedge.pyz in a bundle."
[[ -f $root/etc/nv_tegra_release ]] || fail "this is not a Jetson. On a workstation, run: pip install '.[tensorrt]'"
l4t=$(sed -n '1s/^# R\([0-9]*\) .*REVISION: \([0-9.]*\).*/\1.\2/p' "$root/etc/nv_tegra_release")
case $l4t in
  32.[67].*) pycuda=(pycuda==2020.1 six) ;; # later ones ask for a NumPy that does not build on Python 3.6
  3[456].*) pycuda=(--no-build-isolation pycuda==2024.1.2) ;; # builds against NumPy 1 and 2
  3[7-9].* | [4-9][0-9].*) pycuda=(--no-build-isolation pycuda==2025.1.2) ;; # the first for CUDA 13
  *) fail "L4T $l4t is too old. Flash JetPack 4.6 or later." ;;
esac
mkdir -p "$home" "$bin" || fail "run this with sudo."
import() { PYTHONPATH=$home/site OPENBLAS_CORETYPE=ARMV8 "$python" -s -c "import $1" 2>&1; }
has() { import "$1" >/dev/null; }

if [[ $mode == --from ]]; then
  [[ -f $kit/l4t ]] || fail "$kit is not a kit. Make one with --save on a board that has a network."
  [[ $(<"$kit/l4t") == "$l4t" ]] || fail "$kit was made on L4T $(<"$kit/l4t"), and this board has $l4t."
  shopt -s nullglob
  debs=("$kit"/debs/*.deb)
  ((${#debs[@]} == 0)) || dpkg --install "${debs[@]}"
  rm -rf "${home:?}/site"
  cp -R "$kit/site" "$home/site"
  for module in numpy cv2 tensorrt pycuda.driver; do
    has "$module" || fail "with this kit, $module does not load ($(import "$module" | tail -n 1 || true))." \
      "A kit holds only what its board lacked: save it on a freshly flashed one."
  done
else
  packages=() keep=()
  has numpy || packages+=(python3-numpy)
  has cv2 || packages+=(libopencv-python)
  has tensorrt || packages+=(python3-libnvinfer)
  if [[ $mode == --save ]]; then
    mkdir -p "$kit/debs/partial"
    keep=(-o "Dir::Cache::archives=$(realpath "$kit/debs")" -o APT::Keep-Downloaded-Packages=true)
  fi
  if ((${#packages[@]})); then
    apt-get update
    apt-get install --yes --no-install-recommends "${keep[@]}" "${packages[@]}"
  fi
  # JetPack 6's TensorRT links to this library, and its packages do not say so.
  if [[ $(import tensorrt || true) == *libnvdla_compiler* ]]; then
    apt-get update
    if apt-cache show nvidia-l4t-dla-compiler >/dev/null 2>&1; then
      apt-get install --yes --no-install-recommends "${keep[@]}" nvidia-l4t-dla-compiler
    fi
  fi
  # A kit needs a PyCUDA of its own, whatever this board has already.
  if ! has pycuda.driver || [[ $mode == --save ]]; then
    [[ -x $root/usr/local/cuda/bin/nvcc ]] || fail "PyCUDA needs the CUDA toolkit. Run: sudo apt-get install nvidia-jetpack"
    apt-get update
    apt-get install --yes --no-install-recommends g++ python3-dev python3-pip python3-setuptools python3-wheel
    rm -rf "${home:?}/site"
    echo "Compiling PyCUDA, which takes some minutes." >&2
    # Without cuRAND it needs only the driver, so it loads on a board with no toolkit. It reads that option from HOME.
    mkdir -p "$home/build"
    echo "CUDA_ENABLE_CURAND = False" >"$home/build/.aksetup-defaults.py"
    pip_settings=${XDG_CONFIG_HOME:-${HOME:-/root}/.config}
    # --no-deps keeps pip from fetching a NumPy: 1.19.5 crashes on a Jetson, and 2 breaks JetPack's OpenCV.
    PATH=$root/usr/local/cuda/bin:$PATH OPENBLAS_CORETYPE=ARMV8 HOME=$home/build XDG_CONFIG_HOME=$pip_settings \
      "$python" -m pip install --no-deps --target "$home/site" "${pycuda[@]}"
    rm -r "${home:?}/build"
  fi
  if [[ $mode == --save ]]; then
    rm -rf "${kit:?}/site"
    cp -R "$home/site" "$kit/site"
    echo "$l4t" >"$kit/l4t"
  fi
fi

[[ $pyz -ef $home/kdedge.pyz ]] || install -m 644 "$pyz" "$home/kdedge.pyz"
install -m 755 "$(dirname "$0")/accept.sh" "$bin/kdedge-accept"
printf '#!/bin/sh\nexec "%s" "%s" "$@"\n' "$python" "$home/kdedge.pyz" >"$bin/kdedge"
chmod 755 "$bin/kdedge"
# So that the line's own script can import kdedge, and runs the code that the gate ran.
packages_folder=$root$("$python" -c 'import site; print(site.getsitepackages()[0])')
mkdir -p "$packages_folder"
printf '%s\n' "$home/site" "$home/kdedge.pyz" >"$packages_folder/kdedge.pth"
chmod -R a+rX "$home" "$packages_folder/kdedge.pth"
exec "$bin/kdedge" doctor
