# Three images: `--target server` (the default), `--target worker`, and `--target s3` for docker-compose.yml.
ARG PYTHON_IMAGE=python:3.12-slim
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2

FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /source
COPY . .
# The build hook fetches its own Node for the dashboard. Neither reaches the final images.
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM ${PYTHON_IMAGE} AS base
ENV PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 1000 epochal && install -d -o epochal -g epochal -m 700 /data /token
ENTRYPOINT ["epochal"]

# conda-forge's MinIO, which is the build that the tests run. It is one static file.
FROM ${MICROMAMBA_IMAGE} AS minio
RUN micromamba install --yes --name base --channel conda-forge minio-server

FROM base AS s3
COPY --from=minio /opt/conda/bin/minio /usr/local/bin/minio
USER epochal
VOLUME /data
EXPOSE 9000
ENTRYPOINT []
CMD ["minio", "server", "/data"]

FROM base AS worker
# torch.compile builds its kernels with these.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
# Empty takes torch from pip's usual index, with CUDA. Name another for a CPU build or another CUDA version.
ARG TORCH_INDEX_URL=
RUN pip install --no-cache-dir ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} "torch>=2.6"
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir "$(echo /wheel/*.whl)[recipes]"
# For --run-as, as in docker-compose.yml.
RUN useradd --create-home --uid 1001 job
USER epochal
WORKDIR /data
ENV EPOCHAL_HOME=/data/home
VOLUME /data
CMD ["worker", "--dir", "/data/work"]

FROM base AS server
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir "$(echo /wheel/*.whl)[postgres,s3,sweeps]"
USER epochal
WORKDIR /data
ENV EPOCHAL_DATA=/data EPOCHAL_HOST=0.0.0.0
VOLUME /data
EXPOSE 8642
CMD ["serve"]
