"""Run Flower, Celery's web monitor, for nasq's Celery app."""

from celery.bin.celery import celery

from nasq.ledger.url import RedisUrl
from nasq.queue.app import make_app
from nasq.queue.permissions import check_permissions


def serve_flower(redis: RedisUrl, address: str, port: int, auth: str | None) -> None:
    app = make_app(redis)
    check_permissions(app, redis.shown)
    app.set_default()
    options = [
        f"--address={address}",
        f"--port={port}",
        "--read_only",  # revoking a task would not cancel its trial
        "--tasks_columns=name,uuid,state,result,received,runtime,worker",
        *([f"--basic_auth={auth}"] if auth else []),
    ]
    celery.main(["--quiet", "flower", *options], standalone_mode=False)
