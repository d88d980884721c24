"""Feed reports to the parts that read them, without a worker."""

from nasq.policies.result import Reports
from nasq.spec.objective import MetricSpec
from nasq.worker.attempt.capture.metrics import Metrics


def reader(name="score", patterns=None, *, goal="maximize", use="last", measured=None, **options):
    reports = Reports(MetricSpec(name=name, goal=goal, use=use), "search", measured or {})
    return Metrics(reports, patterns or {}, **options)


def rung_report(pruner, reports, steps):
    """Report `steps`, a mapping from step to metrics, and return what the pruner makes of them."""
    for step, metrics in steps.items():
        for name, value in metrics.items():
            reports.add(name, value, step)
    return pruner.report(reports, reports.take_new_points())
