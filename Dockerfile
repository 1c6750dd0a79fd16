# Two images: `--target server` (the default) and `--target worker`.
ARG PYTHON_IMAGE=python:3.12-slim

FROM ${PYTHON_IMAGE} AS wheel
WORKDIR /source
COPY . .
# The build hook fetches its own Node for the dashboard. Neither reaches the final images.
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM ${PYTHON_IMAGE} AS base
ENV PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 1000 epochal && install -d -o epochal -g epochal -m 700 /data
ENTRYPOINT ["epochal"]

FROM base AS worker
# Empty takes torch from pip's usual index, with CUDA. Name another for a CPU build or another CUDA version.
ARG TORCH_INDEX_URL=
RUN pip install --no-cache-dir ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} "torch>=2.6"
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir "$(echo /wheel/*.whl)[recipes]"
USER epochal
WORKDIR /data
ENV EPOCHAL_HOME=/data/home
VOLUME /data
CMD ["worker", "--dir", "/data/work"]

FROM base AS server
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install --no-cache-dir "$(echo /wheel/*.whl)[postgres]"
USER epochal
WORKDIR /data
ENV EPOCHAL_DATA=/data EPOCHAL_HOST=0.0.0.0
VOLUME /data
EXPOSE 8642
CMD ["serve"]
