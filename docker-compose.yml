# A fleet on one machine. `make up` writes the .env that this needs; see docs/fleet.md.
name: nasq

x-nasq: &nasq
  build:
    context: .
    dockerfile: workers/Dockerfile
  user: ${NASQ_USER:?run `make up` first}
  init: true
  restart: unless-stopped
  environment: &settings
    NASQ_REDIS_URL: redis://:${NASQ_REDIS_PASSWORD:?run `make up` first}@redis:6379/0
    NASQ_LEASE_SECONDS: ${NASQ_LEASE_SECONDS:-30}
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: redis:8.2
    command:
      - redis-server
      - --requirepass
      - ${NASQ_REDIS_PASSWORD:?run `make up` first}
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
    environment:
      REDISCLI_AUTH: ${NASQ_REDIS_PASSWORD}
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      retries: 60
    ports:
      - 127.0.0.1:${NASQ_REDIS_PORT:-6380}:6379
    restart: unless-stopped
    volumes:
      - redis:/data

  coordinator:
    <<: *nasq
    command: [coordinator]

  worker:
    <<: *nasq
    command: [worker]
    environment:
      <<: *settings
      NASQ_ARTIFACTS: /artifacts
    stop_grace_period: 20s # trials get 10 s to save
    volumes:
      - ${NASQ_ARTIFACTS:-./artifacts}:/artifacts

  flower:
    <<: *nasq
    command: [flower, --address, 0.0.0.0]
    environment:
      <<: *settings
      NASQ_FLOWER_AUTH: ${NASQ_FLOWER_AUTH:?run `make up` first}
    ports:
      - 127.0.0.1:5555:5555

volumes:
  redis:
