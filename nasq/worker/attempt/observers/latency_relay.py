"""Have a measure trial time the model that a Vertex AI trainer has exported, and pass on the result."""

import io
import shutil
import tempfile
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

from nasq._util.timer import RepeatingTimer
from nasq.artifacts.base import MissingError
from nasq.compat.vertex.latency import exported_model, write_answer
from nasq.errors import NasqError, UnreachableError
from nasq.ledger.connection import NoSuchJob
from nasq.model.progress import Outcome
from nasq.model.records import TrialRecord
from nasq.worker.attempt.artifact_sync import LocalSync, S3Sync, attempt_id
from nasq.worker.attempt.lease import Trouble
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.observers.silence import SilenceTracker
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.context import WorkerContext

_POLL_SECONDS = 0.5


class LatencyRelay(Observer):
    """Watches a running trial's output folder on a thread.

    The model travels through the artifact store, so the measuring worker needs no shared folder with S3.
    """

    def __init__(
        self, attempt: Observed, sync: LocalSync | S3Sync, silence: SilenceTracker, trouble: Trouble
    ) -> None:
        self._context, self._lease, self._capture = attempt.context, attempt.lease, attempt.capture
        self._sync, self._silence, self._trouble = sync, silence, trouble
        self._outcome: Outcome | None = None
        self._key: str | None = None
        self._is_done = False

    def before_launch(self, until_exit: ExitStack) -> None:
        until_exit.callback(self._remove_model)
        until_exit.enter_context(RepeatingTimer(_POLL_SECONDS, self._poll, at_once=False))

    def on_tick(self) -> Outcome | None:
        """Return how the attempt must end, once it is known that the trainer would wait in vain."""
        if self._key and not self._is_done:  # the model is with a measure trial
            self._silence.note(is_waiting=True)
        return self._outcome

    def _remove_model(self) -> None:
        if self._key:
            with suppress(NasqError, OSError):  # it is otherwise deleted with the job
                self._context.artifacts.remove([self._key])

    def _poll(self) -> None:
        if self._is_done:
            return
        model = exported_model(self._sync.files.output)
        if not model:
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
            self._outcome = outcomes.worker_error(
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
                archive = Path(shutil.make_archive(f"{scratch}/model", "zip", model))
                context.artifacts.write(key, archive.read_bytes())
            self._key = key
        return measurement

    def _answer(self, model: Path, measurement: TrialRecord) -> None:
        if measurement.state in ("succeeded", "infeasible"):
            self._capture.add_measured(measurement.metrics)
        if measurement.state == "succeeded":
            write_answer(model, measurement.metrics)
        elif measurement.state == "infeasible":
            self._outcome = outcomes.infeasible(f"in measure trial {measurement.id}: {measurement.reason}")
        else:
            reason = f"its measure trial {measurement.id} ended as {measurement.state}: {measurement.reason}"
            self._outcome = outcomes.trial_error(reason)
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
