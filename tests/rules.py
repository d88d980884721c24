"""The rules of rounds, written apart from the product."""


def expected_rounds(completions, every, top_n, minimize=False, finals=None):
    """`completions` is (trial id, value or None) in order. `finals` are where the search has ended."""
    afters = sorted({*range(every, len(completions) + 1, every), *(finals or [len(completions)])})
    rounds, trained = [], set()
    for after in afters:
        succeeded = [(trial, value) for trial, value in completions[:after] if value is not None]
        best_first = sorted(succeeded, key=lambda pair: pair[1] if minimize else -pair[1])  # a stable sort
        top = [trial for trial, _ in best_first[:top_n]]
        rounds.append((after, top, [trial for trial in top if trial not in trained]))
        trained.update(top)
    return rounds


def assert_follows_the_rules(job, budget, finals=None):
    spec, rounds = job.spec, job.rounds()
    search = sorted(job.trials("search"), key=lambda trial: trial.completion)
    assert [trial.completion for trial in search] == list(range(1, budget + 1))
    completions = [(trial.id, trial.value if trial.state == "succeeded" else None) for trial in search]
    every, top_n = spec.train.frequency, spec.train.max_parallel_trial_count
    expected = expected_rounds(completions, every, top_n, spec.metric.goal == "minimize", finals)
    assert [(each.after, each.top, each.promoted) for each in rounds] == expected
    assert [each.number for each in rounds] == list(range(1, len(rounds) + 1))
    assert {each.state for each in rounds} == {"closed"}
    params = {trial.id: trial.params for trial in search}
    assert [(trial.round, trial.search_trial, trial.params) for trial in job.trials("train")] == [
        (each.number, source, params[source]) for each in rounds for source in each.promoted
    ]


def assert_closed_by_chords(job):
    assert all(each.closed_by == ("chord" if each.promoted else None) for each in job.rounds())


def most_at_once(trials):
    changes = sorted([(t.started_at, 1) for t in trials] + [(t.ended_at, -1) for t in trials])
    return max(sum(change for _, change in changes[: index + 1]) for index in range(len(changes)))
