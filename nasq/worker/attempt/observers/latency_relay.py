"""Have a measure trial time the model that a Vertex AI trainer has exported, and pass on the result."""

import io
import shutil
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Self

from nasq._util.timer import RepeatingTimer
from nasq.artifacts.base import MissingError
from nasq.compat.vertex.latency import exported_model, write_answer
from nasq.errors import NasqError, UnreachableError
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.messages import Lease, Outcome
from nasq.ledger.records import TrialRecord
from nasq.worker.attempt.artifact_sync import attempt_id
from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.attempt.lease import Trouble
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.context import WorkerContext

_POLL_SECONDS = 0.5


class LatencyRelay:
    """Watches a running trial's output folder on a thread, while its `with` block runs.

    The model travels through the artifact store, so the measuring worker needs no shared folder with S3.
    """

    def __init__(
        self, context: WorkerContext, lease: Lease, output: Path, capture: Capture, trouble: Trouble
    ) -> None:
        self.outcome: Outcome | None = None
        """How the attempt must end, once it is known that the trainer would wait in vain."""
        self._context, self._lease, self._output = context, lease, output
        self._capture, self._trouble = capture, trouble
        self._key: str | None = None
        self._is_done = False
        self._timer = RepeatingTimer(_POLL_SECONDS, self._poll, at_once=False)

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.stop()
        with suppress(NasqError, OSError):  # it is otherwise deleted with the job
            self._context.artifacts.remove([self._key] if self._key else [])

    @property
    def is_waiting(self) -> bool:
        """Whether the trainer's model is with a measure trial."""
        return self._key is not None and not self._is_done

    def _poll(self) -> None:
        if self._is_done or not (model := exported_model(self._output)):
            return
        try:
            measurement = self._request(model)
            if measurement and measurement.state in ("queued", "running"):
                self._trouble.text = f"waits for measure trial {measurement.id} to time its model"
            elif measurement:
                self._answer(model, measurement)
        except (UnreachableError, NoSuchJob, FileNotFoundError):  # the last: the trainer is exporting again
            pass
        except (NasqError, OSError) as error:
            worker = self._context.member.name
            self.outcome = outcomes.worker_error(
                f"worker {worker} could not have its model measured: {error}"
            )
            self._is_done = True

    def _request(self, model: Path) -> TrialRecord | None:
        context = self._context
        measurement, outbox = context.ledger.worker.request_measurement(self._lease, self._key)
        context.apply(outbox)
        if not measurement and not self._key:
            key = attempt_id(self._lease).exported_model
            with tempfile.TemporaryDirectory(dir=context.workspace.slot_folder()) as scratch:
                context.artifacts.write(
                    key, Path(shutil.make_archive(f"{scratch}/model", "zip", model)).read_bytes()
                )
            self._key = key
        return measurement

    def _answer(self, model: Path, measurement: TrialRecord) -> None:
        if measurement.state in ("succeeded", "infeasible"):
            self._capture.add_measured(measurement.metrics)
        if measurement.state == "succeeded":
            write_answer(model, measurement.metrics)
        elif measurement.state == "infeasible":
            self.outcome = outcomes.infeasible(f"in measure trial {measurement.id}: {measurement.reason}")
        else:
            reason = f"its measure trial {measurement.id} ended as {measurement.state}: {measurement.reason}"
            self.outcome = outcomes.trial_error(reason)
        self._trouble.text, self._is_done = "", True


def fetch_model(context: WorkerContext, key: str, folder: Path) -> None:
    """Unpack into `folder` the model that a `LatencyRelay` has stored under `key`."""
    try:
        archive = context.retry(context.artifacts.read, key)
    except MissingError as error:
        raise NasqError(
            f"{error}; this worker must use the same NASQ_ARTIFACTS as those that train"
        ) from None
    with zipfile.ZipFile(io.BytesIO(archive)) as files:
        files.extractall(folder)
