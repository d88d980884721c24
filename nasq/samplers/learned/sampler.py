"""Run any sampler on the part of an Optuna objective's space that is known so far."""

from collections import defaultdict
from collections.abc import Callable
from itertools import count as count_from
from itertools import islice
from random import Random
from typing import cast

from nasq.runtime.suggestions import SERIAL, draw, place_of, values_of, without_markers
from nasq.samplers.base import MEASURED, Evaluation, History, Sampler
from nasq.samplers.baseline import Baseline
from nasq.samplers.learned.space import Decision, LearnedSpace, SpaceLearner
from nasq.samplers.random import RandomSampler
from nasq.samplers.trust import share_near_baseline, trust_in_baseline
from nasq.spec.job import NasJobSpec
from nasq.spec.space import flat_decisions
from nasq.spec.values import Params, fingerprint, flatten, trial_seed

_TRIES_WITH_THE_MODEL, _TRIES = 5, 50
"""How often to ask again after proposals that would repeat a trial. The later tries are random."""
_SHARE_KEPT = 0.6
"""A blank proposal that is drawn near the baseline has this share of the baseline's values."""


class LearnedSpaceSampler:
    """Learns the space from results, and has the sampler that `make_sampler` returns propose in it.

    While nothing is known, its proposals are blank, and trials draw every parameter themselves. Some have a
    part of the baseline's values, which a trial uses if they are in the ranges that it asks for.
    """

    def __init__(self, spec: NasJobSpec, make_sampler: Callable[[NasJobSpec], Sampler]) -> None:
        self._spec, self._make_sampler = spec, make_sampler
        self._learner = SpaceLearner(cast("dict[str, Decision]", flat_decisions(spec.space)))
        self._baseline = Baseline(spec)
        self._results_read = 0
        self._tried: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        """For each list of names that a trial has asked for, the hashes of those trials' params."""
        self._start_over(self._learner.space())

    def propose(self, history: History, count: int) -> list[Params]:
        self._read(history)
        known = self._known
        known.pending = {
            trial: self._expected(params)
            for trial, params in history.pending.items()
            if not self._is_outside(params, {})
        }
        known.predicted = [
            each._replace(params=self._expected(each.params))
            for each in history.predicted
            if not self._is_outside(each.params, {})
        ]
        known.has_budget = history.has_budget
        known.trust = trust = trust_in_baseline(self._spec, self._baseline, history)
        known.seen = self._seen | history.seen | set(map(fingerprint, known.pending.values()))
        proposals: list[Params] = []
        tries = _TRIES if self._space.decisions else 0
        for attempt in range(tries):
            if attempt < _TRIES_WITH_THE_MODEL:
                sampler = self._sampler
            else:
                sampler = RandomSampler(self._known_spec)
            wanted = count - len(proposals)
            batch = sampler.propose(known, wanted)
            known.seen.update(map(fingerprint, batch))
            proposals += [params for params in batch if not self._would_repeat(params)]
            if len(proposals) == count or len(batch) < wanted:
                break
        if not self._tried and not self._spec.space.root:
            blanks = (self._blank(serial, trust) for serial in count_from(len(history.seen)))
            unused = (blank for blank in blanks if fingerprint(blank) not in history.seen)
            proposals += islice(unused, count - len(proposals))
        return proposals

    def _blank(self, serial: int, trust: float) -> Params:
        blank: Params = {SERIAL: serial}
        rng = Random(f"{self._spec.seed}:{serial}")
        if self._spec.learns and rng.random() < share_near_baseline(self._spec, trust):
            values = flatten(self._spec.baseline)
            names = sorted(name for name, value in values.items() if not isinstance(value, dict))
            blank |= {name: values[name] for name in rng.sample(names, int(_SHARE_KEPT * len(names)))}
        return blank

    def _start_over(self, space: LearnedSpace) -> None:
        self._space = space
        self._known_spec = self._spec.model_copy(update={"space": space})
        if any(node.count() != 1 for node in space.decisions.values()):
            self._sampler = self._make_sampler(self._known_spec)
        else:
            self._sampler = RandomSampler(self._known_spec)
        self._known = History()
        self._results_passed = 0
        self._seen: set[str] = set()

    def _read(self, history: History) -> None:
        """Learn from the new results, and pass them on in terms of the learned space."""
        new = history.results[self._results_read :]
        if not new:
            return
        for index, result in enumerate(new, self._results_read):
            is_own = index >= history.earlier_count
            self._learner.add(result.suggested, is_finished=result.state == "succeeded", is_own=is_own)
            if is_own and result.state not in ("failed", MEASURED):
                self._tried[tuple(result.suggested)].add(fingerprint(values_of(result.suggested)))
        self._results_read = len(history.results)
        space = self._learner.space()
        if space != self._space or [*space.decisions] != [*self._space.decisions]:
            self._start_over(space)
        for result in history.results[self._results_passed :]:
            self._pass_on(result)
        self._results_passed = len(history.results)

    def _pass_on(self, result: Evaluation) -> None:
        asked = values_of(result.suggested)
        if self._is_outside(result.params, asked):
            return
        if asked:
            params = self._space.known(asked)
        else:
            params = self._expected(result.params)
        self._known.results.append(result._replace(params=params, suggested={}))
        if result.exact:
            self._seen.add(fingerprint(params))

    def _is_outside(self, proposal: Params, asked: Params) -> bool:
        """Whether a trial is the baseline, and has a value that the space lacks. `asked` may be empty."""
        if not self._baseline.matches(proposal):
            return False
        values = asked or flatten(proposal)
        return len(self._space.known(values)) < len(values.keys() & self._space.decisions.keys())

    def _expected(self, proposal: Params) -> Params:
        """Return the params that a trial will probably end with. What it must draw follows from its seed."""
        values = without_markers(proposal)
        if self._baseline.matches(proposal):  # it is nested as the declared space is
            values = flatten(values)
        given, seed = self._space.known(values), trial_seed(self._spec.seed, proposal)
        drawn = {
            name: draw(node.model_dump(), name, seed, place_of(proposal, self._spec.seed))
            for name, node in self._space.decisions.items()
            if name not in given
        }
        return self._space.active(self._space.known(drawn) | given)

    def _would_repeat(self, proposal: Params) -> bool:
        """Whether the objective would get all the same answers as in an earlier trial."""
        return any(
            fingerprint({name: proposal[name] for name in names}) in hashes
            for names, hashes in self._tried.items()
            if all(name in proposal for name in names)
        )
