"""The arguments of the commands in `lua/commands/queries.lua`, which only read."""

from nasq.ledger.records import TrialState
from nasq.ledger.requests import Count, Digits, Exact, Id, Request


class Query(Request):
    grows = False


class OfJob(Query):
    job: str


class OfTrial(OfJob):
    trial: Id


class Ping(Query):
    command = "queries.ping"


class Jobs(Query):
    command = "queries.jobs"


class Find(Query):
    command = "queries.find"
    text: str


class Active(Query):
    command = "queries.active"


class Summary(OfJob):
    command = "queries.summary"


class Spec(OfJob):
    command = "queries.spec"


class CodeVersion(OfJob):
    command = "queries.code_version"
    updates: Count | None


class Trials(OfJob):
    command = "queries.trials"
    state: TrialState | None
    after: Count
    most: Id


class TrialsById(OfJob):
    command = "queries.trials_by_id"
    ids: list[Id]


class Leaders(OfJob):
    command = "queries.leaders"
    stage: str
    most: Id


class Candidates(OfJob):
    command = "queries.candidates"
    most: Id
    for_training: bool


class TrialStatus(OfTrial):
    command = "queries.trial_status"
    chord: str | None


class Attempts(OfTrial):
    command = "queries.attempts"


class Rounds(OfJob):
    command = "queries.rounds"
    after: int
    most: Id


class ParentAndChildValues(OfJob):
    command = "queries.parent_and_child_values"


class Curves(OfTrial):
    command = "queries.curves"
    cursor: str
    most: Id


class Silence(OfTrial):
    command = "queries.silence"


class FailureEvidence(OfTrial):
    command = "queries.failure_evidence"


class LogTail(OfTrial):
    command = "queries.log_tail"
    attempt: Count
    rank: Count


class Code(Query):
    command, slow = "queries.code", True
    digest: str


class RungPeers(OfTrial):
    command = "queries.rung_peers"
    rung: Digits
    score: Exact


class Retention(OfTrial):
    command = "queries.retention"


class Depths(Query):
    command = "queries.depths"


class Holders(Query):
    command = "queries.holders"


class Fleet(Query):
    command = "queries.fleet"
    roster: str
    with_pending: bool
