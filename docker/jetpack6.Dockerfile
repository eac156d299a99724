# For JetPack 6.1 and 6.2. An engine loads only on the TensorRT that built it, so build engines in this image too.
#   docker build -f docker/jetpack6.Dockerfile -t kdedge .
#   docker run --rm --runtime nvidia -v "$PWD:/work" kdedge export BUNDLE --trt
FROM python:3.12-slim AS pyz
COPY kdedge /src/kdedge
WORKDIR /src
RUN python -c "from kdedge.export.bundling.pyz import build_pyz; open('/kdedge.pyz', 'wb').write(build_pyz())"

FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0
ENV PATH=/usr/local/cuda/bin:$PATH LANG=C.UTF-8
# Ubuntu keeps only the newest build of each package, so a pinned one would stop installing.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        g++ python3-dev python3-libnvinfer python3-pip python3-setuptools python3-wheel \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m pip install --no-cache-dir numpy==1.26.4 opencv-python-headless==4.10.0.84 \
    && python3 -m pip install --no-cache-dir --no-deps --no-build-isolation pycuda==2024.1.2

COPY --from=pyz /kdedge.pyz /opt/kdedge.pyz
ENV PYTHONPATH=/opt/kdedge.pyz
WORKDIR /work
ENTRYPOINT ["python3", "/opt/kdedge.pyz"]
