"""The `/metrics` endpoint, for Prometheus."""

from collections import Counter
from contextlib import suppress
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from nasq.client.connection import Connection
from nasq.client.workers import read_workers
from nasq.ledger.connection import NoSuchJob
from nasq.model.records import JobState


def render_metrics(connection: Connection) -> bytes:
    """Return gauges of the jobs, trials, queues and workers, in Prometheus's text format."""
    registry, read = CollectorRegistry(), connection.ledger.read

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"nasq_{name}", meaning, labels, registry=registry)

    # Prometheus reserves the label `job`.
    trials = gauge("trials", "Trials by stage and state", "job_id", "job_name", "stage", "state")
    gpu_hours = gauge("job_gpu_hours", "The GPU hours that a job has used", "job_id", "job_name")
    slot_hours = gauge("job_slot_hours", "The slot hours that a job has used", "job_id", "job_name")
    eta = gauge("job_eta_timestamp_seconds", "When a running job is expected to end", "job_id", "job_name")
    deadline = gauge("job_deadline_timestamp_seconds", "A running job's deadline", "job_id", "job_name")
    seconds = gauge("trial_seconds", "How long a running trial has run", "job_id", "stage", "trial")
    barred = gauge("worker_barred", "1 for a worker that is barred from a job", "job_id", "stage", "worker")
    states = Counter(dict.fromkeys(get_args(JobState), 0))
    for job in read.jobs():
        with suppress(NoSuchJob):
            summary = read.summary(job)
            states[summary.state] += 1
            for stage, counts in summary.counts.items():
                for state, count in counts.items():
                    trials.labels(job, summary.name, stage, state).set(count)
            gpu_hours.labels(job, summary.name).set(summary.usage.gpu_hours)
            slot_hours.labels(job, summary.name).set(summary.usage.slot_hours)
            if not summary.active:
                continue
            for times, time in ((eta, summary.eta), (deadline, summary.deadline)):
                if time:
                    times.labels(job, summary.name).set(time.timestamp())
            for trial in read.trials(job, "running"):
                seconds.labels(job, trial.stage, trial.id).set(trial.seconds)
            for fault in summary.worker_faults:
                barred.labels(job, fault.stage, fault.worker).set(fault.barred)
    jobs = gauge("jobs", "Jobs by state", "state")
    for state, count in states.items():
        jobs.labels(state).set(count)

    depth = gauge("queue_depth", "Trials that wait for a slot", "queue")
    for queue, count in read.depths(None).items():
        depth.labels(queue).set(count)
    slots = gauge("slots", "A live worker's slots", "worker")
    busy = gauge("slots_busy", "A live worker's slots that trials hold", "worker")
    used = gauge("gpu_booked_ratio", "The share of a GPU that trials hold", "worker", "gpu")
    for worker in read_workers(connection):
        slots.labels(worker.name).inc(worker.slots)  # names can repeat
        busy.labels(worker.name).inc(worker.running)
        for gpu in worker.gpus:
            used.labels(worker.name, gpu.device).set(gpu.used)
        for queue in worker.queues:
            depth.labels(queue)
    gauge("coordinators", "Live coordinators").set(sum(not member.slots for member in read.fleet().live))
    return generate_latest(registry)
