-- The commands of the coordinator and its reconciler. Several coordinators may run at once; the first writer wins.
-- Whoever completes a trial also decides the round that it opens, and a worker that claims a trial may supersede it.

local Attempts = require('lib.attempts')
local Contenders = require('lib.contenders')
local Deliveries = require('lib.deliveries')
local Finalists = require('lib.finalists')
local Gangs = require('lib.gangs')
local History = require('lib.history')
local Jobs = require('lib.jobs')
local Leases = require('lib.leases')
local Notices = require('lib.notices')
local Pending = require('lib.pending')
local Proposals = require('lib.proposals')
local Rounds = require('lib.rounds')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local call, num, set = Store.call, Store.num, Store.set

local Coordinator = {}

-- Read what has happened since a cursor.
-- Input:  job, cursor, most
-- Output: see HistoryPage in model/history.py; it is empty unless proposals or a decision are wanted
function Coordinator.history(job, args)
  local known = args.cursor
  local page = {cursor = known, started = {}, ended = {}, wanted = Proposals.are_wanted(job)}
  page.rolled_back = page.wanted and not History.has(job, known)
  if not page.wanted or page.rolled_back then return page end
  local last = math.min(known.trials + args.most, num(job.trials))
  page.lookahead, page.room, page.remaining = job.lookahead, Proposals.room(job), Proposals.remaining(job)
  page.revision, page.version = job.revision, Versions.of_stage(job, Stages.sampled(job).name)
  page.has_budget = (job.deadline or job.max_gpu_hours) ~= nil
  page.open_trials = Proposals.open_trials(job) - num(job.deferred)
  for id = known.trials + 1, last do
    local trial = Store.part(job.key .. ':trial:' .. id, id, {'fingerprint', 'follows', 'params'})
    if trial.fingerprint and not trial.follows then table.insert(page.started, {trial = id, params = trial.params}) end
  end
  local results, key = Proposals.results(job)
  local ended = last == num(job.trials) and call('LRANGE', key, known.results, known.results + args.most - 1)
  for i, id in ipairs(ended or {}) do page.ended[i] = History.ended(job, id) end
  page.cursor = History.cursor(job, last, known.results + #page.ended)
  page.more = last < num(job.trials) or page.cursor.results < results
  if page.more then return page end
  page.abandoned, page.search = History.abandoned(job), job.most_suspended and History.search_state(job)
  return page
end

-- Read the results that the job was given for its warm start.
-- Input: job    Output: bytes, as JSON
function Coordinator.earlier(job) return {}, call('GET', job.key .. ':earlier') end

-- Replace the proposals that are ready. A batch is dropped if a better informed one, or the last, came before it,
-- or if the ledger no longer has the history that it was made from.
-- Input: job, batch, cursor; error, if the sampler has raised that and the batch is drawn at random
function Coordinator.propose(job, args)
  if job.most_suspended then return Jobs.settle(job) end -- it has been resumed with a stopping policy meanwhile
  if args.error then Proposals.note_error(job, args.error) end
  if not job.exhausted and args.batch.informed >= num(job.informed) and History.has(job, args.cursor) then
    Proposals.replace(job, args.batch)
  end
  Jobs.settle(job)
end

-- Begin to advance a job, and read what its rounds need next. Any later change asks the coordinator again.
-- Input: job    Output: see RoundWork in model/rounds.py
function Coordinator.round_work(job)
  set(job, {asked_at = false})
  return {
    undecided = Rounds.any_undecided(job), review = Rounds.due_review(job), can_fire = Rounds.ready(job) ~= nil,
    finalists = Finalists.need_a_decision(job),
  }
end

-- Return a text that changes when an architecture is ruled out or comes back, after which a top is out of date.
local function stamp_of_trainings(job)
  local ruled_out = Trainings.ruled_out(job)
  table.sort(ruled_out)
  return table.concat(ruled_out, ' ')
end

-- Read the oldest undecided round, with enough of the best completions to hold its top whichever came after it.
-- If every round is decided, a job's vacancies stand in for one, with the number 0.
-- Input: job    Output: {round, candidates, stamp}, or nothing if there is no top to choose
function Coordinator.undecided_round(job)
  local round = Rounds.undecided(job)[1]
  if not round and not job.vacancies then return end
  round = round or {number = 0, after = num(job.completions), size = Stages.promoted(job).parallel}
  local count = round.size + num(job.completions) - round.after
  return {round = round, candidates = Contenders.for_training(job, count), stamp = stamp_of_trainings(job)}
end

-- Store the top of the oldest undecided round, and create its trials. If the job has ended, they are cancelled.
-- Input:  job, round, top, stamp
-- Output: {retention} if the caller must now apply that policy, since the round had kept more files than its top's
-- Refused: if a trial of `top` has not succeeded
function Coordinator.decide_round(job, args)
  local due = Rounds.undecided(job)[1] or (job.vacancies and {number = 0})
  if not due or due.number ~= args.round or args.stamp ~= stamp_of_trainings(job) then return Jobs.settle(job) end
  for _, id in ipairs(args.top) do
    local trial = Store.trial(job, id)
    if not (trial and trial.completion and trial.state == 'succeeded') then
      return {refused = 'cannot promote trial ' .. id .. ', which has not succeeded'}
    end
  end
  if args.round == 0 then
    Trainings.fill_vacancies(job, args.top)
    return Jobs.settle(job)
  end
  local round = Rounds.decide(job, args.top)
  if job.state ~= 'running' and round.state == 'waiting' then Jobs.cancel_round(job, round) end
  Jobs.settle(job)
  return {retention = job.objectives and Contenders.retention(job)}
end

-- Cancel trials of rounds whose parents have left the top, unless they have started or a user has asked for them.
-- Their parents can be promoted again. A parent that completed after the review began was not ranked in it.
-- Input: job; revision, after and rounds, as in the review; trials, each {trial, reason}
function Coordinator.supersede(job, args)
  if job.state ~= 'running' or num(job.revision) ~= args.revision then return end
  -- With several objectives a trial can come back into the top, as it may have in a round that was decided since.
  if job.objectives and num(job.rounds) ~= args.rounds then return Jobs.settle(job) end
  for _, superseded in ipairs(args.trials) do
    local trial = Store.trial(job, superseded.trial)
    local parent = Rounds.may_supersede(trial) and Store.trial(job, trial.parent)
    if parent and num(parent.completion) <= args.after then Jobs.drop_trial(job, trial, superseded.reason) end
  end
  if num(job.rounds) == args.rounds and num(job.reviewed) < args.after then set(job, {reviewed = args.after}) end
  Jobs.settle(job)
end

-- Start the next round, if its turn has come.
-- Input: job
function Coordinator.fire(job) Rounds.fire(job) end

-- Close a round whose trials have all ended, and start the next.
-- Input: job, round, chord; by, "chord" or "reconciler"
function Coordinator.close_round(job, args)
  local round = Store.round(job, args.round)
  if not round or round.state ~= 'training' or round.chord ~= args.chord then return end
  if #Rounds.unended_trials(job, round) > 0 then return end
  Rounds.move(job, round, 'closed', args.by)
  if not Rounds.due_review(job) then Rounds.fire(job) end
  Jobs.settle(job)
end

local function is_overdue(job)
  return job.times_out_at ~= nil and Store.now >= num(job.times_out_at) and (job.state == 'running' or job.spared ~= nil)
end

-- Read whatever about a job might need a repair.
-- Input: job    Output: see JobHealth in model/health.py
function Coordinator.health(job)
  local health = {job = job.id, now = Store.now, sent = {}, overdue = is_overdue(job)}
  if Jobs.needs_coordinator(job) then
    health.unadvanced_at = table.concat({num(job.batches), num(job.rounds), num(job.reviewed), job.confirm_seen}, ':')
  end
  health.expired = Leases.expired(job, job.key .. ':leases')
  for _, stage in ipairs(Stages.all(job)) do
    for _, id in ipairs(Store.members(Deliveries.due_key(job, stage.name))) do
      local trial = Store.part(job.key .. ':trial:' .. id, id, {'gate', 'token', 'stage', 'resources', 'sent_at'})
      if trial.gate == Schema.Gate.SENT and not trial.token then
        table.insert(health.sent, {
          trial = id, queue = Stages.resources(job, trial).carrier, at = trial.sent_at,
          needs_scheduler = not Deliveries.suits_shared_queue(job, trial),
        })
      end
    end
  end
  local round = Rounds.current(job)
  if round and round.state == 'training' and #Rounds.unended_trials(job, round) == 0 then
    health.unclosed = {round = round.id, chord = round.chord}
  end
  return health
end

local function has_expired(job, trial)
  return Store.contains(Leases.expired(job, job.key .. ':leases'), tostring(trial.id))
end

-- Read what the retry policy needs to know of an expired lease.
-- Input: job, trial    Output: {expired}, see ExpiredLease in model/health.py; or nothing if the lease has not expired
function Coordinator.expired_lease(job, args)
  local trial = Store.trial(job, args.trial)
  if not has_expired(job, trial) then return end
  local lost = trial.gang and Gangs.expired(job, trial)[1] or trial
  return {expired = {
    attempt = trial.attempts, worker = lost.worker or '', charged = trial.charged,
    max_attempts = Stages.of(job, trial).max_attempts,
  }}
end

-- End an attempt, or the part of some of its ranks, whose lease has expired.
-- Input: job, trial, attempt, result    Output: {retention} if the caller must now apply that policy
function Coordinator.expire(job, args)
  local trial = Store.trial(job, args.trial)
  if not has_expired(job, trial) or num(trial.attempts) ~= args.attempt then return end
  if trial.attempt_at then set(trial, {stray = 1}) end -- its processes may still run somewhere
  if trial.state == 'running' then
    for _, lost in ipairs(trial.gang and Gangs.expired(job, trial) or {trial}) do
      Notices.add(job, 'lost', lost.holder, {worker = lost.worker})
    end
  end
  if trial.gate == Schema.Gate.GATHERING then
    Pending.unplace(job, trial)
  elseif trial.gang then
    for _, allocation in ipairs(Gangs.expired(job, trial)) do Gangs.leave(job, trial, allocation, args.result) end
  else
    Attempts.finish(job, trial, args.result)
  end
  if trial.state == 'failed' then
    Deliveries.report_end(job, trial)
  elseif Trials.has_ended(trial) then
    Deliveries.answer_header(job, trial)
  end
  return {retention = Contenders.retention_after(job, trial)}
end

-- Send a trial again whose message was lost, or park it if it needs the scheduler.
-- Input: job, trial; sent_at, when that message was sent
function Coordinator.resend(job, args)
  local trial = Store.trial(job, args.trial)
  if trial.state == 'queued' and num(trial.sent_at) == args.sent_at then Deliveries.send(job, trial) end
end

-- Fail a job that has reached its timeout. If it has already failed, cancel the trials that were left to finish.
-- Input: job
function Coordinator.time_out(job)
  if not is_overdue(job) then return end
  local reason = 'the job reached its timeout'
  if job.state == 'running' then
    Jobs.finish(job, 'failed', reason .. ' of ' .. job.timeout .. ' s')
    Jobs.cancel_trials(job, reason)
  else
    Jobs.cancel_spared(job, reason)
  end
  Jobs.settle(job)
end

-- Fail a job because no worker can prepare a stage's assets, unless a worker once could, or the job is making
-- progress. It then waits, since the cause may pass.
-- Input: job, stage, reason; started_at, that of the job when the workers tried
function Coordinator.fail_for_asset(job, args)
  if job.state ~= 'running' or num(job.started_at) ~= args.started_at then return end
  local has_results = num(job.completions) > num(job.completions_at_start)
  local stage_has_run = num(job[args.stage .. '_last_start']) >= args.started_at
  if stage_has_run or (has_results and Store.exists(job.key .. ':in:running')) then return end
  Jobs.finish(job, 'failed', args.reason)
  Jobs.cancel_trials(job, 'the job failed')
  Jobs.settle(job)
end

return Coordinator
