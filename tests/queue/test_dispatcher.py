"""The messages that nasq writes to Celery's queues itself."""

import json
from contextlib import closing

from nasq.model.outbox import Delivery
from nasq.queue.app import TRIAL_TASKS, MessagePriority, list_of
from nasq.queue.dispatcher import Dispatcher
from nasq.spec.stages import Priority


def test_a_trials_message_is_the_one_that_celery_would_send(fleet):
    delivery = Delivery(job="job", fleet="", trial=7, stage="search", queue="queue", priority=Priority.NORMAL)
    with closing(Dispatcher(fleet.ledger.address)) as dispatcher:
        dispatcher.deliver([delivery])
        dispatcher.app.send_task(
            TRIAL_TASKS["search"],
            kwargs={"job": "job", "trial": 7},
            task_id="job-7",
            queue="queue",
            priority=MessagePriority.NORMAL,
            ignore_result=True,
        )
    celerys, own = map(json.loads, fleet.redis.lrange(list_of("queue", MessagePriority.NORMAL), 0, -1))
    for message in (celerys, own):
        del message["properties"]["delivery_tag"], message["properties"]["reply_to"]
    assert own == celerys
