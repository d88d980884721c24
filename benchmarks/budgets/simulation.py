"""A discrete-event model of one job on a fleet. It follows `docs/rules.md` and the budget policy's plans."""

import heapq
import math
from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random

from benchmarks.budgets.scenarios import Architecture, Loss, Scenario
from nasq.policies.budget import Budget, Facts, Leader, OpenTrial, Plan, StageFacts, plan
from nasq.policies.finalists import Trained, Training, choose, next_repeats

_OVERHEAD_SECONDS = 0.3
_STOPPING_SECONDS = 12
"""A cancelled trial keeps its slot and its GPU for this long: the worst case of 2 s and the grace period."""
_LOST_SECONDS = 45
"""A lost worker is noticed after this long, which is 1.5 leases."""
_MAX_ATTEMPTS = 3
_CHECKPOINTS = 10
"""How many checkpoints a training writes. A search trial writes none."""
_NOISE = 0.1
"""The standard deviation of the logarithm of a trial's length, around the table's."""
_SEED_NOISE = 0.002
"""The standard deviation of a training's score over seeds, as a share of that score."""


@dataclass(eq=False)
class Trial:
    id: int
    architecture: Architecture
    length: float
    parent: "Trial | None" = None
    round: int | None = None
    child: "Trial | None" = None
    repeats: "list[Trial]" = field(default_factory=list)
    replicate: int = 0
    is_baseline: bool = False
    state: str = "queued"
    attempts: int = 0
    worker: int = 0
    since: float = 0
    """When its latest attempt started."""
    seconds: float = 0
    """The length of its attempts that have ended."""
    saved: float = 0
    """The seconds of work that its latest checkpoint holds."""
    lost: bool = False
    """Whether its worker has died and nobody has noticed yet."""


class Simulation:
    """Runs one scenario. The policy sees only `facts()`."""

    def __init__(self, scenario: Scenario, policy: Callable[[Facts], Plan] = plan) -> None:
        self.scenario, self._policy = scenario, policy
        self.now = 0.0
        self.ended_at: float | None = None
        self.stopped_by: Budget | None = None
        self.hit_limit = False
        self.restarts = 0
        """How often its search has started again."""
        self._is_kept_open = False
        self._baseline: Trial | None = None
        self._finalists: list[Trial] = []
        self.trials: list[Trial] = []
        self.top: list[Trial] = []
        self.completions = 0
        self._rng = Random(scenario.seed)
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = count()
        self._untried = list(scenario.architectures)
        self._trials_left = min(scenario.max_trial_count or math.inf, len(self._untried))
        self._open: dict[int, Trial] = {}
        self._free = dict(enumerate(scenario.workers))
        """The free slots of each live worker."""
        self._slots = sum(scenario.workers)
        self._known_slots = self._slots
        self._gpus, self._gpu_seconds = 0, 0.0
        self._rounds = self._last_round_after = 0
        self._search_seconds: deque[float] = deque(maxlen=50)
        self._trainings: deque[tuple[float, float]] = deque(maxlen=50)

    def run(self) -> "Simulation":
        """Run until the job has ended and its last trial has let go of its GPU."""
        for loss in self.scenario.losses:
            self._after(loss.at, partial(self._lose, loss))
        self._after(1, self._tick)
        if self.scenario.has_baseline:
            architecture = self._sample()
            self._baseline = self._create(architecture, architecture.search_seconds)
            self._baseline.is_baseline = True
        self._advance()
        while self.ended_at is None or self._gpus:
            at, _, event = heapq.heappop(self._events)
            self._gpu_seconds += self._gpus * (at - self.now)
            self.now = at
            event()
            if self.ended_at is None:
                self._advance()
        return self

    def used(self) -> float:
        """Return the share of its budget that the job has used."""
        if self.scenario.max_gpu_hours:
            return self._gpu_seconds / 3600 / self.scenario.max_gpu_hours
        return (self.ended_at or self.now) / (self.scenario.deadline or math.inf)

    def finalists(self) -> list[Trained]:
        return list(map(self._trained, self._finalists))

    def _trained(self, parent: Trial) -> Trained:
        trainings = []
        for trial in [parent.child, *parent.repeats]:
            noise = Random(f"{self.scenario.seed} {trial.id}").gauss(0, _SEED_NOISE)
            scores = [-parent.architecture.score * (1 + noise)]
            trainings.append(
                Training(trial=trial.id, replicate=trial.replicate, state=trial.state, scores=scores)
            )
        return Trained(search_trial=parent.id, baseline=parent.is_baseline, trainings=trainings)

    def facts(self) -> Facts:
        scenario = self.scenario
        of_baseline = self._baseline and self._baseline.child
        return Facts(
            seconds_elapsed=self.now,
            seconds_left=scenario.deadline and scenario.deadline - self.now,
            gpu_hours=self._gpu_seconds / 3600,
            max_gpu_hours=scenario.max_gpu_hours,
            sampling_stopped=self.stopped_by is not None,
            was_restarted=self.restarts > 0,
            has_more_to_try=self._trials_left > 0,
            is_kept_open=self._is_kept_open,
            trials_left=int(self._trials_left) if scenario.max_trial_count or not self._trials_left else None,
            completions=self.completions,
            search=StageFacts(parallel=self._slots, gpus=1, capacity=self._known_slots),
            train=StageFacts(parallel=scenario.top, gpus=1, capacity=self._known_slots),
            frequency=scenario.frequency,
            open_trials=[
                OpenTrial(
                    id=trial.id,
                    stage="train" if trial.parent else "search",
                    running=trial.state == "running",
                    started=trial.attempts > 0,
                    seconds=trial.seconds + (self.now - trial.since if trial.state == "running" else 0),
                    round=trial.round,
                    parent=trial.parent.id if trial.parent else None,
                    baseline=trial.is_baseline,
                    is_repeat=trial.replicate > 0,
                    predicted_seconds=trial.parent.child.seconds if trial.replicate else None,
                )
                for trial in self._open.values()
            ],
            top=[
                Leader(id=trial.id, seconds=trial.seconds, train_state=trial.child and trial.child.state)
                for trial in self.top
            ],
            search_seconds=list(self._search_seconds),
            trainings=list(self._trainings),
            has_baseline=scenario.has_baseline,
            baseline_seconds=of_baseline.seconds
            if of_baseline and of_baseline.state == "succeeded"
            else None,
            seeds=scenario.seeds,
            is_confirming=bool(self._finalists),
            repeats_done=sum(t.state == "succeeded" for each in self._finalists for t in each.repeats),
        )

    def _after(self, seconds: float, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event))

    def _tick(self) -> None:
        """Carry out a plan. The next one comes after a second if this one acted or the limit is near."""
        if self.ended_at is not None:
            return
        decided = self._policy(self.facts())
        if decided.limit_reached:
            self.hit_limit, self.ended_at = True, self.now
            self._cancel(list(self._open.values()))
            return
        if decided.stop_sampling:
            self.stopped_by = decided.stop_sampling
            self._cancel([t for t in self._open.values() if not t.parent and not t.attempts])
        if decided.restart_sampling:
            self.stopped_by, self._is_kept_open = None, False
            self.restarts += 1
        if decided.keep_open is not None:
            self._is_kept_open = decided.keep_open
        unwanted = [*decided.supersede, *decided.cancel]
        self._cancel([self._open[trial] for trial in unwanted if trial in self._open])
        for parent in decided.train_now:
            self._promote(self.trials[parent - 1], None)
        scenario = self.scenario
        whole = scenario.deadline or (scenario.max_gpu_hours or math.inf) * 3600 / self._slots
        wait = min(scenario.plan_every, (1 - self.used()) * whole / 2 - _STOPPING_SECONDS)
        self._after(max(wait, 1) if decided == Plan() and self._open else 1, self._tick)

    def _advance(self) -> None:
        """Make new search trials, open the final round, confirm, end the job, and fill free slots."""
        searches = [trial for trial in self._open.values() if not trial.parent]
        while len(searches) < self._slots and self._trials_left and not self.stopped_by:
            self._trials_left -= 1
            architecture = self._sample()
            searches.append(self._create(architecture, architecture.search_seconds))
        if not searches and self.completions > self._last_round_after:
            self._open_round()
        if self.scenario.seeds > 1 and (self._finalists or not (self._open or self._is_kept_open)):
            self._confirm()
        if not self._open and not self._is_kept_open:
            self.ended_at = self.now
        free = [worker for worker, slots in self._free.items() for _ in range(slots)]
        if free:
            trains = [trial for trial in self._open.values() if trial.parent]
            current = min((trial.round for trial in trains if trial.round), default=0)
            lane = [trial for trial in trains if not trial.round][: self._lane_size]
            ready = [trial for trial in trains if trial.round == current or trial in lane] + searches
            for trial, worker in zip([t for t in ready if t.state == "queued"], free, strict=False):
                self._start(trial, worker)

    @property
    def _lane_size(self) -> int:
        return self.scenario.top + self.scenario.has_baseline

    def _confirm(self) -> None:
        if not self._finalists:
            chosen = choose([self._trained(each) for each in self.trials if each.child], self.scenario.top)
            self._finalists = [self.trials[each.search_trial - 1] for each in chosen]
        for id, replicate in next_repeats(
            self.finalists(), self.scenario.seeds, self._lane_size, may_drop=True
        ):
            parent = self.trials[id - 1]
            parent.repeats.append(self._create_training(parent))
            parent.repeats[-1].replicate = replicate

    def _sample(self) -> Architecture:
        """Draw an untried architecture. An improving search narrows to the best 0.1% as its budget goes."""
        share = 0.001 ** min(self.used(), 1) if self.scenario.improving else 1
        return self._untried.pop(int(self._rng.random() * share * len(self._untried)))

    def _create(self, architecture: Architecture, seconds: float) -> Trial:
        trial = Trial(len(self.trials) + 1, architecture, seconds * self._rng.lognormvariate(0, _NOISE))
        self.trials.append(trial)
        self._open[trial.id] = trial
        return trial

    def _promote(self, parent: Trial, number: int | None) -> None:
        if parent.child is None or parent.child.state == "cancelled":
            parent.child = self._create_training(parent)
            parent.child.round = number

    def _create_training(self, parent: Trial) -> Trial:
        trial = self._create(parent.architecture, parent.architecture.train_seconds)
        trial.parent, trial.is_baseline = parent, parent.is_baseline
        return trial

    def _open_round(self) -> None:
        self._rounds, self._last_round_after = self._rounds + 1, self.completions
        for parent in self.top:
            self._promote(parent, self._rounds)

    def _start(self, trial: Trial, worker: int) -> None:
        trial.state, trial.worker, trial.since = "running", worker, self.now
        trial.attempts += 1
        self._free[worker] -= 1
        self._gpus += 1
        self._after(
            trial.length - trial.saved + _OVERHEAD_SECONDS, partial(self._succeed, trial, trial.attempts)
        )

    def _release(self, worker: int) -> None:
        self._gpus -= 1
        if worker in self._free:
            self._free[worker] = min(self._free[worker] + 1, self.scenario.workers[worker])

    def _succeed(self, trial: Trial, attempt: int) -> None:
        if trial.state == "running" and trial.attempts == attempt and not trial.lost:
            trial.seconds += self.now - trial.since
            self._release(trial.worker)
            self._end(trial, "succeeded")

    def _end(self, trial: Trial, state: str) -> None:
        trial.state = state
        del self._open[trial.id]
        if trial.parent and state == "succeeded" and not trial.is_baseline:
            self._trainings.append((trial.parent.seconds, trial.seconds))
        if trial.parent or state == "cancelled":
            return
        self.completions += 1
        self._search_seconds.append(trial.seconds)
        if state == "succeeded" and trial.is_baseline:
            self._promote(trial, None)
        elif state == "succeeded":
            insort(self.top, trial, key=lambda each: -each.architecture.score)
            del self.top[self.scenario.top :]
        if self.completions % self.scenario.frequency == 0:
            self._open_round()

    def _cancel(self, trials: list[Trial]) -> None:
        for trial in trials:
            if trial.state == "running" and not trial.lost:
                self._after(_STOPPING_SECONDS, partial(self._release, trial.worker))
            self._end(trial, "cancelled")

    def _lose(self, loss: Loss) -> None:
        del self._free[loss.worker]
        trials = [t for t in self._open.values() if t.state == "running" and t.worker == loss.worker]
        for trial in trials:
            trial.lost = True
            if trial.parent:
                step = trial.length / _CHECKPOINTS
                trial.saved += (self.now - trial.since) // step * step
        self._after(_LOST_SECONDS, partial(self._notice, loss, trials))

    def _notice(self, loss: Loss, trials: list[Trial]) -> None:
        """Requeue a lost worker's trials. Their GPUs count as booked until now."""
        self._known_slots -= self.scenario.workers[loss.worker]
        self._gpus -= len(trials)
        for trial in [each for each in trials if each.state == "running"]:
            trial.state, trial.lost = "queued", False
            trial.seconds += self.now - trial.since
            if trial.attempts >= _MAX_ATTEMPTS:
                self._end(trial, "failed")
        if loss.back_after is not None:
            self._after(loss.back_after, partial(self._restart, loss.worker))

    def _restart(self, worker: int) -> None:
        self._free[worker] = self.scenario.workers[worker]
        self._known_slots += self._free[worker]
