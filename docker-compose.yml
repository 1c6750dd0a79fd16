# A server and a CPU worker; `--profile gpu` adds a GPU worker. See docs/deployment.md.
name: epochal

x-worker: &worker
  build:
    context: .
    target: worker
    args:
      TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
  environment:
    EPOCHAL_URL: http://server:8642
    EPOCHAL_TOKEN: ${EPOCHAL_WORKER_TOKEN:-${EPOCHAL_ADMIN_TOKEN:-}}
  depends_on:
    server:
      condition: service_healthy
  init: true
  restart: unless-stopped
  # Data loaders pass batches through shared memory, of which Docker gives 64 MB.
  shm_size: 2gb
  # Longer than a job's default grace, so that a stopped job has time to save.
  stop_grace_period: 90s

services:
  server:
    build:
      context: .
      target: server
    environment:
      EPOCHAL_ADMIN_TOKEN: ${EPOCHAL_ADMIN_TOKEN:?set it to a long random secret, in .env}
      EPOCHAL_PUBLIC_URL: ${EPOCHAL_PUBLIC_URL:-}
    ports:
      - ${EPOCHAL_PUBLISH:-127.0.0.1:8642}:8642
    volumes:
      - server:/data
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8642/healthz', timeout=4)"]
      interval: 10s
      timeout: 5s
      start_period: 30s
    restart: unless-stopped

  worker:
    <<: *worker
    hostname: cpu-worker
    volumes:
      - worker:/data

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    hostname: gpu-worker
    volumes:
      - gpu-worker:/data
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  server:
  worker:
  gpu-worker:
