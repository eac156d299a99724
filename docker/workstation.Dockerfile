# docker build -f docker/workstation.Dockerfile -t kdedge .
# docker run --rm --gpus all --user "$(id -u):$(id -g)" -v "$PWD:/work" kdedge run DATA -o out
FROM python:3.12-slim

COPY pyproject.toml README.md /src/
COPY kdedge /src/kdedge
RUN pip install --no-cache-dir /src && rm -r /src

# Weights and caches go to the mounted folder. PyTorch needs a user name even where the user id has none.
ENV HOME=/work USER=kdedge
WORKDIR /work
ENTRYPOINT ["kdedge"]
