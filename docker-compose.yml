# A server, PostgreSQL, S3 and a CPU worker; `--profile gpu` adds a GPU worker. See docs/reference/deployment.md.
name: epochal

x-health: &health
  interval: 10s
  timeout: 5s
  start_period: 30s

x-worker: &worker
  build:
    context: .
    target: worker
    args:
      TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
  environment:
    EPOCHAL_URL: http://server:8642
    # Unless one is given, workers use the token that the server makes for them.
    EPOCHAL_TOKEN: ${EPOCHAL_WORKER_TOKEN:-}
    EPOCHAL_TOKEN_FILE: /token/worker
  depends_on:
    server:
      condition: service_healthy
  # The worker runs as `epochal`, with just enough rights to run its jobs as `job`, who cannot read its token.
  user: root
  entrypoint:
    - setpriv
    - --reuid=epochal
    - --regid=epochal
    - --clear-groups
    - --inh-caps=+chown,+setgid,+setuid
    - --ambient-caps=+chown,+setgid,+setuid
    - sh
    - -c
    - chmod 711 /data && exec "$$0" "$$@" --run-as job
    - epochal
  command: [worker, --dir, /data/work]
  init: true
  restart: unless-stopped
  # Data loaders pass batches through shared memory, of which Docker gives 64 MB.
  shm_size: 2gb
  # Longer than a job's default grace, so that a stopped job has time to save.
  stop_grace_period: 90s

services:
  postgres:
    image: postgres:15
    user: postgres
    environment:
      POSTGRES_USER: epochal
      POSTGRES_DB: epochal
      POSTGRES_PASSWORD: &database-password ${POSTGRES_PASSWORD:?set it to a long random secret, in .env}
    networks: [storage]
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the first start answers on the socket before it is ready.
      test: [CMD, pg_isready, -q, -h, 127.0.0.1, -p, "5432", -U, epochal]
      <<: *health
    shm_size: 256mb
    restart: unless-stopped

  s3:
    build:
      context: .
      target: s3
    # On a single drive, a folder is a bucket.
    command: [sh, -c, "mkdir -p /data/epochal && exec minio server /data --address 0.0.0.0:9000"]
    environment:
      MINIO_ROOT_USER: epochal
      MINIO_ROOT_PASSWORD: &store-password ${S3_PASSWORD:?set it to a long random secret, in .env}
      MINIO_BROWSER: "off"
      MINIO_CALLHOME_ENABLE: "off"
      MINIO_UPDATE: "off"
    networks: [storage]
    volumes:
      - s3:/data
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9000/minio/health/cluster')"]
      <<: *health
    restart: unless-stopped

  server:
    build:
      context: .
      target: server
    environment:
      EPOCHAL_ADMIN_TOKEN: ${EPOCHAL_ADMIN_TOKEN:?set it to a long random secret, in .env}
      EPOCHAL_SECRET_KEY: ${EPOCHAL_SECRET_KEY:-}
      # Without that key, the server keeps its own in the volume `server`.
      EPOCHAL_DATA_LASTS: "1"
      EPOCHAL_WORKER_TOKEN_FILE: /token/worker
      EPOCHAL_PUBLIC_URL: ${EPOCHAL_PUBLIC_URL:-}
      EPOCHAL_SMTP_URL: ${EPOCHAL_SMTP_URL:-}
      EPOCHAL_SMTP_FROM: ${EPOCHAL_SMTP_FROM:-}
      EPOCHAL_OIDC_ISSUER: ${EPOCHAL_OIDC_ISSUER:-}
      EPOCHAL_OIDC_CLIENT_ID: ${EPOCHAL_OIDC_CLIENT_ID:-}
      EPOCHAL_OIDC_CLIENT_SECRET: ${EPOCHAL_OIDC_CLIENT_SECRET:-}
      EPOCHAL_OIDC_SCOPES: ${EPOCHAL_OIDC_SCOPES:-}
      EPOCHAL_OIDC_DOMAINS: ${EPOCHAL_OIDC_DOMAINS:-}
      EPOCHAL_OIDC_GROUPS: ${EPOCHAL_OIDC_GROUPS:-}
      EPOCHAL_OIDC_GROUPS_CLAIM: ${EPOCHAL_OIDC_GROUPS_CLAIM:-}
      EPOCHAL_OIDC_SESSION_SECONDS: ${EPOCHAL_OIDC_SESSION_SECONDS:-}
      EPOCHAL_TRUSTED_PROXIES: ${EPOCHAL_TRUSTED_PROXIES:-}
      EPOCHAL_ALERT_NETWORKS: ${EPOCHAL_ALERT_NETWORKS:-}
      EPOCHAL_DB: postgresql://epochal@postgres:5432/epochal
      PGPASSWORD: *database-password
      EPOCHAL_STORE: s3://epochal/blobs
      AWS_ENDPOINT_URL: http://s3:9000
      AWS_REGION: us-east-1
      AWS_ACCESS_KEY_ID: epochal
      AWS_SECRET_ACCESS_KEY: *store-password
    depends_on:
      postgres:
        condition: service_healthy
      s3:
        condition: service_healthy
    networks: [default, storage]
    ports:
      - ${EPOCHAL_PUBLISH:-127.0.0.1:8642}:8642
    volumes:
      - server:/data
      - token:/token
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8642/healthz', timeout=4)"]
      <<: *health
    restart: unless-stopped

  worker:
    <<: *worker
    hostname: cpu-worker
    volumes:
      - worker:/data
      - token:/token:ro

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    hostname: gpu-worker
    volumes:
      - gpu-worker:/data
      - token:/token:ro
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

networks:
  # Workers, and so jobs, are not on it.
  storage:
    internal: true

volumes:
  postgres:
  s3:
  server:
  token:
  worker:
  gpu-worker:
