"""Learning curves: a trial's metrics by step, and how to store them in few bytes."""

import gzip
import json
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from nasq.errors import NasqError
from nasq.spec.objective import Points

log = logging.getLogger(__name__)

Point = tuple[float, float]


def by_metric(points: Points) -> dict[str, list[Point]]:
    """Return each metric's curve, in the order of its steps."""
    curves = defaultdict(list)
    for (step, name), value in sorted(points.items()):
        curves[name].append((step, value))
    return curves


def by_step(points: Points) -> dict[float, dict[str, float]]:
    """Return the metrics of each step, in the order of the steps."""
    steps = defaultdict[float, dict[str, float]](dict)
    for (step, name), value in points.items():
        steps[step][name] = value
    return dict(sorted(steps.items()))


def downsample(curve: list[Point], buckets: int) -> list[Point]:
    """Reduce the number of points in a curve, without hiding any spike or NaN.

    The curve is cut into equal buckets. Its two end points are kept, and so are each bucket's minimum,
    maximum and first non-finite point.
    """
    kept, size = dict([curve[0], curve[-1]]), math.ceil(len(curve) / buckets)
    for start in range(0, len(curve), size):
        bucket = curve[start : start + size]
        finite = sorted((point for point in bucket if math.isfinite(point[1])), key=lambda point: point[1])
        gaps = [point for point in bucket if not math.isfinite(point[1])]
        kept.update(finite[:1] + finite[-1:] + gaps[:1])
    return sorted(kept.items())


def pack(curves: Mapping[str, list[Point]]) -> bytes:
    """Compress curves, as gzipped JSON that maps each metric to `[steps, values]`."""
    columns = {name: list(zip(*curve, strict=True)) for name, curve in curves.items()}
    return gzip.compress(json.dumps(columns, separators=(",", ":")).encode(), compresslevel=6)


def pack_within(curves: Mapping[str, list[Point]], size: int) -> bytes:
    """Compress curves, and downsample them as far as it takes to fit in `size` bytes, if that can be done."""
    buckets = size // 10
    while True:
        packed = pack({name: downsample(curve, buckets) for name, curve in curves.items()})
        if len(packed) <= size or buckets == 1:
            return packed
        buckets = max(int(buckets * min(size / len(packed), 0.9)), 1)


def unpack(packed: bytes) -> Points:
    if not packed:
        return {}
    columns = json.loads(gzip.decompress(packed))
    return {(step, name): value for name in columns for step, value in zip(*columns[name], strict=True)}


def read_files(keys: list[str], read: Callable[[str], bytes], trial: int) -> Points:
    """Return the points in a trial's files of long curves. Warn of a file that `read` cannot read."""
    points: Points = {}
    for key in keys:
        try:
            points |= unpack(read(key))
        except (NasqError, OSError) as error:
            advice = "set NASQ_ARTIFACTS as on its worker"
            log.warning("Warning: some steps of trial %d are left out: %s; %s", trial, error, advice)
    return points
