# JetPack 4 mounts CUDA and TensorRT in from the board. PyCUDA is compiled against them, so build on the board,
# with "default-runtime": "nvidia" in /etc/docker/daemon.json.
#   docker build -f docker/jetpack4.Dockerfile -t kdedge .
#   docker run --rm --runtime nvidia -v "$PWD:/work" kdedge export BUNDLE --trt
FROM python:3.12-slim AS pyz
COPY kdedge /src/kdedge
WORKDIR /src
RUN python -c "from kdedge.export.bundling.pyz import build_pyz; open('/kdedge.pyz', 'wb').write(build_pyz())"

FROM nvcr.io/nvidia/l4t-base:r32.7.1
ENV PATH=/usr/local/cuda/bin:$PATH LANG=C.UTF-8
# Ubuntu keeps only the newest build of each package, so a pinned one would stop installing.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-pip python3-setuptools python3-wheel \
    && rm -rf /var/lib/apt/lists/*
# pip 9 cannot see the wheels, and NumPy 1.19.5 crashes on a Jetson.
RUN python3 -m pip install --no-cache-dir pip==21.3.1 \
    && python3 -m pip install --no-cache-dir numpy==1.19.4 opencv-python-headless==4.6.0.66 six==1.16.0 \
    && python3 -m pip install --no-cache-dir --no-deps pycuda==2020.1

COPY --from=pyz /kdedge.pyz /opt/kdedge.pyz
ENV PYTHONPATH=/opt/kdedge.pyz
WORKDIR /work
ENTRYPOINT ["python3", "/opt/kdedge.pyz"]
