# A fleet on one machine. `make up` writes the .env and the certificates that this needs; see docs/fleet.md.
name: nasq

x-service: &service
  user: "65534:65534"
  init: true
  restart: unless-stopped
  logging:
    driver: local # rotates, unlike the default

x-server: &server
  <<: *service
  env_file:
    - {path: .tls/server.env, required: false} # machines that only join have none
  entrypoint: # writes the key and the certificate to a file, and runs the command
    - sh
    - -ec
    - |
      (umask 077; echo "$${TLS_IDENTITY:?run make up first}" >/tmp/tls.pem)
      exec "$$@"
    - sh

x-nasq: &nasq
  <<: *service
  build: &build
    context: .
    dockerfile: workers/Dockerfile
    target: cpu
  environment: &fleet
    NASQ_REDIS_URL: rediss://:${NASQ_REDIS_PASSWORD:?run `make up` first}@redis:6379/0
    NASQ_CA_CERTIFICATE: ${NASQ_CA_CERTIFICATE:-}
    NASQ_LEASE_SECONDS: ${NASQ_LEASE_SECONDS:-30}
  healthcheck: &heartbeat
    test: [CMD-SHELL, find "$$NASQ_HEARTBEAT_FILE" -mmin -1 | grep -q .]
    interval: 5s
    start_period: 3m
  depends_on: &redis
    redis:
      condition: service_healthy
  volumes:
    - backups:/tmp/nasq/backups # the coordinator saves the ledger here before it upgrades it

x-worker: &worker
  <<: *nasq
  environment: &files
    <<: *fleet
    NASQ_ARTIFACTS: s3://nasq
    NASQ_S3_ENDPOINT: https://s3:8333
    NASQ_S3_ACCESS_KEY: ${NASQ_S3_ACCESS_KEY:?run `make up` first}
    NASQ_S3_SECRET_KEY: ${NASQ_S3_SECRET_KEY:?run `make up` first}
    NASQ_GRACE_SECONDS: ${NASQ_GRACE_SECONDS:-10}
  depends_on:
    <<: *redis
    s3:
      condition: service_healthy
  shm_size: 2g # MPI and NCCL need more than Docker's 64 MB
  stop_grace_period: 5m # for the trials to save, and their files to be uploaded

x-gpus: &gpus # every replica sees every card, and the ledger hands each out once
  resources:
    reservations:
      devices:
        - {driver: nvidia, count: all, capabilities: [gpu]}

# Redis and S3 have their volumes at /var/tmp. Any user may write there in any image, so nothing runs as root.
# The Redis and SeaweedFS images declare /data as a volume, of which each `make down` would leave one behind.
services:
  redis:
    <<: *server
    image: redis:8.2.10
    command:
      - sh # every user of the host can read a command line, so the password is in a file
      - -ec
      - |
        (umask 077; printenv REDISCLI_AUTH | sed 's/[\"]/\\&/g; s/.*/requirepass "&"/' >/tmp/redis.conf)
        exec redis-server /tmp/redis.conf "$$@"
      - sh
      - --dir
      - /var/tmp
      - --port # none without TLS
      - "0"
      - --tls-port
      - "6379"
      - --tls-cert-file
      - /tmp/tls.pem
      - --tls-key-file
      - /tmp/tls.pem
      - --tls-auth-clients # they have the password instead
      - "no"
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory # 0 is no limit. Set it if the container has one, which Redis cannot see
      - ${NASQ_REDIS_MAXMEMORY:-0}
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${NASQ_REDIS_PASSWORD:?run `make up` first}
    healthcheck:
      test: [CMD-SHELL, redis-cli --tls --insecure ping | grep -q PONG]
      interval: 2s
      start_period: 5m
    ports:
      - ${NASQ_ADDRESS:-127.0.0.1}:${NASQ_REDIS_PORT:-6380}:6379
    volumes:
      - redis:/var/tmp
    tmpfs: [/data:ro]

  s3:
    <<: *server
    image: chrislusf/seaweedfs:4.18
    command:
      - weed
      - -logtostderr=true # as the image's own entry point does; log files would fill the container
      - server
      - -dir=/var/tmp
      # Its other servers ask for no password, so they stay inside the container.
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.cert.file=/tmp/tls.pem # with no -s3.port.https, its one port then speaks only TLS
      - -s3.key.file=/tmp/tls.pem
      - -s3.iam=false
      - -s3.port.iceberg=0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0 # as many as the disk holds
      - -volume.preStopSeconds=0
    environment:
      WEED_LEVELDB2_DIR: /var/tmp/filerldb2 # the index of all files; the image's filer.toml overrides -dir
      # S3's gRPC port is not published, but the host's users can reach it, and it asks for no password.
      # With these, it takes only clients that have the server's own key.
      WEED_GRPC_S3_CERT: /tmp/tls.pem
      WEED_GRPC_S3_KEY: /tmp/tls.pem
      WEED_GRPC_CA: /tmp/tls.pem
      AWS_ACCESS_KEY_ID: ${NASQ_S3_ACCESS_KEY:?run `make up` first}
      AWS_SECRET_ACCESS_KEY: ${NASQ_S3_SECRET_KEY:?run `make up` first}
    healthcheck: # S3's port, 8333, opens last
      test: [CMD, grep, -q, ":208D 0*:0000 0A", /proc/net/tcp, /proc/net/tcp6]
      interval: 2s
      start_period: 5m
    ports:
      - ${NASQ_ADDRESS:-127.0.0.1}:${NASQ_S3_PORT:-8333}:8333
    stop_grace_period: 30s
    volumes:
      - s3:/var/tmp
    tmpfs: [/data:ro]

  coordinator:
    <<: *nasq
    command: [coordinator]
    environment:
      <<: *fleet
      NASQ_NOTIFY: ${NASQ_NOTIFY:-}

  flower:
    <<: *nasq
    command: [flower, --address, 0.0.0.0]
    environment:
      <<: *fleet
      NASQ_FLOWER_AUTH: ${NASQ_FLOWER_AUTH:?run `make up` first}
    healthcheck:
      <<: *heartbeat
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 5555))"]
    ports:
      - 127.0.0.1:${NASQ_FLOWER_PORT:-5555}:5555

  dashboard:
    <<: *nasq
    command: [dashboard, --address, 0.0.0.0]
    environment:
      <<: *files
      NASQ_DASHBOARD_AUTH: ${NASQ_DASHBOARD_AUTH:?run `make up` first}
    healthcheck:
      <<: *heartbeat
      test: [CMD, grep, -q, ":15B4 0*:0000 0A", /proc/net/tcp] # port 5556
    ports:
      - 127.0.0.1:${NASQ_DASHBOARD_PORT:-5556}:5556

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: {<<: *build, target: gpu}
    deploy: *gpus

  horovod-worker:
    <<: *worker
    profiles: [horovod]
    build: {<<: *build, target: horovod}

  horovod-gpu-worker:
    <<: *worker
    profiles: [horovod-gpu]
    build: {<<: *build, target: horovod-gpu}
    deploy: *gpus

  pytorch-worker:
    <<: *worker
    profiles: [pytorch]
    build: &pytorch
      <<: *build
      target: pytorch
      args:
        TORCH: ${TORCH:-}
        TORCH_INDEX: ${TORCH_INDEX:-}

  pytorch-gpu-worker:
    <<: *worker
    profiles: [pytorch-gpu]
    build: *pytorch
    deploy: *gpus

volumes:
  backups:
  redis:
  s3:
