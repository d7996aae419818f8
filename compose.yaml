# `make up` completes .env and starts this. docs/operations/cluster.md explains the settings.
name: evalq

# Docker's default driver keeps every line for ever.
x-logging: &logging {driver: local, options: {max-size: 10m, max-file: "2"}}

x-evalq: &evalq
  logging: *logging
  build: {context: ., args: {TORCH_INDEX: "${TORCH_INDEX:-}"}}
  user: ${EVALQ_USER:-1000:1000}
  init: true
  restart: unless-stopped

x-cluster-environment: &cluster-environment
  EVALQ_DATABASE_URL: postgresql://evalq:${POSTGRES_PASSWORD:?run make up}@postgres:5432/evalq
  EVALQ_BROKER_URL: redis://:${REDIS_PASSWORD:?run make up}@redis:6379/0
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_TRACKING_USERNAME: ${MLFLOW_TRACKING_USERNAME:-admin}
  MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?run make up}
  EVALQ_UI_URL: http://${EVALQ_HOST:-127.0.0.1}:${EVALQ_MLFLOW_PORT:-5000}
x-client-environment: &client-environment
  <<: *cluster-environment
  EVALQ_ALLOW_REMOTE_CODE: ${EVALQ_ALLOW_REMOTE_CODE:-}
  HF_TOKEN: ${HF_TOKEN:-}
  OPENAI_API_KEY: ${OPENAI_API_KEY:-}
  OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
  EVALQ_CONCURRENCY: ${EVALQ_CONCURRENCY:-}
  EVALQ_ALLOW_CODE_EXECUTION: ${EVALQ_ALLOW_CODE_EXECUTION:-}
  # With no value here, each is passed only if it is set: boto takes an empty one for a setting.
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_REGION:
  AWS_ENDPOINT_URL:

x-client: &client
  <<: *evalq
  environment: *client-environment
  volumes:
    - cache:/cache
    - ${EVALQ_CHECKPOINTS:?run make up}:${EVALQ_CHECKPOINTS}:ro
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
    mlflow: {condition: service_healthy}
  stop_grace_period: 20s
  healthcheck:
    # It passes while the ledger answers. The exit code of `status` itself speaks of the latest submission.
    test: [CMD-SHELL, evalq status --json | grep -q workers]
    interval: 60s
    timeout: 30s

services:
  redis:
    image: redis:7.4.6-bookworm
    logging: *logging
    # It holds only wake-up calls, which idle workers send again, so it keeps nothing on disk.
    command: [redis-server, --requirepass, "${REDIS_PASSWORD:?run make up}", --save, "", --appendonly, "no"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    ports: ["${EVALQ_BIND:-127.0.0.1}:6379:6379"]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 5s

  postgres:
    image: postgres:15.14-bookworm
    logging: *logging
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: evalq
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make up}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    configs:
      - {source: databases, target: /docker-entrypoint-initdb.d/databases.sql}
    volumes: [postgres:/var/lib/postgresql/data]
    ports: ["${EVALQ_BIND:-127.0.0.1}:5432:5432"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, evalq]
      interval: 5s

  mlflow:
    <<: *evalq
    # A host that is not listed gets 403 on everything but /health.
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers ${MLFLOW_WORKERS:-2} --artifacts-destination artifacts
      --allowed-hosts mlflow:5000,localhost:*,127.0.0.1:*,${EVALQ_HOST:-127.0.0.1}:*
      --cors-allowed-origins http://${EVALQ_HOST:-127.0.0.1}:${EVALQ_MLFLOW_PORT:-5000}
      ${MLFLOW_LOGIN:+--app-name basic-auth}
    working_dir: /mlflow
    environment:
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://evalq:${POSTGRES_PASSWORD}@postgres:5432/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run make up}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD}
      MLFLOW_AUTH_CONFIG_PATH: /etc/mlflow-login.ini
    configs:
      - {source: login, target: /etc/mlflow-login.ini}
    volumes: [mlflow:/mlflow]
    ports: ["${EVALQ_BIND:-127.0.0.1}:${EVALQ_MLFLOW_PORT:-5000}:5000"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]
      interval: 10s
      start_period: 90s

  worker-gpu: &worker-gpu
    <<: *client
    profiles: [gpu]
    command: [evalq, worker, --gpus, all]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu, compute, utility]}

  # In the place of worker-gpu: the same worker, in an image that has vLLM too.
  worker-vllm:
    <<: *worker-gpu
    profiles: [vllm]
    build:
      context: .
      args: {VLLM_VERSION: "${VLLM_VERSION:-0.35.0}"}
    environment:
      <<: *client-environment
      EVALQ_VLLM: /opt/vllm/bin/vllm ${VLLM_OPTIONS:-}
    shm_size: 16gb

  worker-cpu:
    <<: *client
    profiles: [cpu]
    command: [evalq, worker, --gpus, none]

  # Scores generated code. Its sandbox needs user namespaces and mounts inside them, which Docker's profiles forbid. It
  # has no capability, no checkpoint and no key of a hub, a server or a bucket.
  scorer:
    <<: *client
    profiles: [code]
    command: [evalq, worker, --only-score, --allow-code-execution]
    environment: *cluster-environment
    volumes: [cache:/cache]
    cap_drop: [ALL]
    security_opt: [seccomp=unconfined, apparmor=unconfined, "no-new-privileges:true"]
  watch:
    <<: *client
    profiles: [watch]
    command: [evalq, watch, "${EVALQ_CHECKPOINTS}/${EVALQ_WATCH:-}", --suite, "${EVALQ_SUITE:-nightly}"]
    environment:
      <<: *client-environment
      EVALQ_WEBHOOK: ${EVALQ_WEBHOOK:-}
      EVALQ_NOTIFY: ${EVALQ_NOTIFY:-}
    volumes:
      - cache:/cache
      # Writable, for the hard links that keep a checkpoint from rotation.
      - ${EVALQ_CHECKPOINTS}:${EVALQ_CHECKPOINTS}

  metrics:
    <<: *client
    profiles: [metrics]
    command: [evalq, metrics, --host, 0.0.0.0]
    ports: ["${EVALQ_BIND:-127.0.0.1}:9464:9464"]

configs:
  databases:
    content: CREATE DATABASE mlflow;
  login:
    # Without the cache, every request spends a good part of a second on hashing the password.
    content: |
      [mlflow]
      default_permission = READ
      database_uri = sqlite:///basic_auth.db
      admin_username = admin
      authorization_function = mlflow.server.auth:authenticate_request_basic_auth
      auth_cache_ttl_seconds = 60

volumes:
  postgres:
  mlflow:
  cache:
