# What `make join` changes in ../docker-compose.yml, for workers whose Redis and S3 run elsewhere; see docs/fleet.md.
name: nasq-workers

x-joined: &joined
  depends_on: !reset {}
  network_mode: host # so that ranks on other machines can reach its own
  environment:
    NASQ_REDIS_URL: ${NASQ_REDIS_URL:?copy .env from the fleet's first machine}
    NASQ_ARTIFACTS: ${NASQ_ARTIFACTS:?copy .env from the fleet's first machine}
    NASQ_S3_ENDPOINT: ${NASQ_S3_ENDPOINT:-}
    AWS_REGION: ${AWS_REGION:-us-east-1}

services:
  worker: *joined
  gpu-worker: *joined
  horovod-worker: *joined
  horovod-gpu-worker: *joined
  pytorch-worker: *joined
  pytorch-gpu-worker: *joined
