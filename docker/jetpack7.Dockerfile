# For JetPack 7, which runs NVIDIA's ordinary Arm images. This base is known to start on a Thor with JetPack 7.1.
# An Orin on JetPack 7.2 may need a newer one: add --build-arg RELEASE=YY.MM. The -igpu images are for JetPack 6.
#   docker build -f docker/jetpack7.Dockerfile -t kdedge .
#   docker run --rm --runtime nvidia -v "$PWD:/work" kdedge export BUNDLE --trt
ARG RELEASE=25.08
FROM python:3.12-slim AS pyz
COPY kdedge /src/kdedge
WORKDIR /src
RUN python -c "from kdedge.export.bundling.pyz import build_pyz; open('/kdedge.pyz', 'wb').write(build_pyz())"

FROM nvcr.io/nvidia/tensorrt:${RELEASE}-py3
ENV PATH=/usr/local/cuda/bin:$PATH LANG=C.UTF-8 PIP_BREAK_SYSTEM_PACKAGES=1
RUN python3 -m pip install --no-cache-dir numpy==1.26.4 opencv-python-headless==4.10.0.84 \
    && python3 -m pip install --no-cache-dir --no-deps --no-build-isolation pycuda==2025.1.2

COPY --from=pyz /kdedge.pyz /opt/kdedge.pyz
ENV PYTHONPATH=/opt/kdedge.pyz
WORKDIR /work
ENTRYPOINT ["python3", "/opt/kdedge.pyz"]
