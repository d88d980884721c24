-- The commands that only read. Unless its header says otherwise, none takes longer as a job grows.

local Attempts = require('lib.attempts')
local Configuration = require('lib.configuration')
local Contenders = require('lib.contenders')
local Deliveries = require('lib.deliveries')
local Fleet = require('lib.fleet')
local Tallies = require('lib.tallies')
local Jobs = require('lib.jobs')
local Pending = require('lib.pending')
local Progress = require('lib.progress')
local Proposals = require('lib.proposals')
local Rungs = require('lib.rungs')
local Secrets = require('lib.secrets')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trainings = require('lib.trainings')
local Trials = require('lib.trials')
local Usage = require('lib.usage')
local Versions = require('lib.versions')

local call, num = Store.call, Store.num

local Queries = {}

-- Check the ledger's format, as every command does, and nothing else.
function Queries.ping() end

-- Output: {jobs}, every id, oldest first
function Queries.jobs() return {jobs = Store.members('nasq:jobs')} end

-- Input: text    Output: {named, prefixed}: the jobs with that name, and those whose ids start so, oldest first
-- It takes longer with the number of jobs, unless the text is a whole id.
function Queries.find(_, args)
  if call('ZSCORE', 'nasq:jobs', args.text) then return {named = {}, prefixed = {args.text}} end
  local named, prefixed = {}, {}
  for _, id in ipairs(Store.members('nasq:jobs')) do
    if call('HGET', 'nasq:job:' .. id, 'name') == args.text then table.insert(named, id) end
    if string.sub(id, 1, #args.text) == args.text then table.insert(prefixed, id) end
  end
  return {named = named, prefixed = prefixed}
end

-- Input: job    Output: {secrets}, as JSON
function Queries.secrets(job) return {secrets = Secrets.read(job)} end

-- Output: {jobs}, those with anything left to do; see ActiveJob in model/jobs.py
function Queries.active()
  local jobs, fields = {}, {'fleet', 'deadline', 'max_gpu_hours', 'has_assets', 'revision', 'started_at'}
  for i, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    local job = Store.part('nasq:job:' .. id, id, fields)
    jobs[i] = {
      job = id, fleet = job.fleet, has_budget = (job.deadline or job.max_gpu_hours) ~= nil,
      has_assets = job.has_assets ~= nil, revision = job.revision or 0, started_at = job.started_at or 0,
    }
  end
  return {jobs = jobs}
end

local function best_of(job, stage_name, count)
  local promoted = Stages.promoted(job)
  return promoted and promoted.name == stage_name and Trainings.ranked(job, count) or Trials.best(job, stage_name, count)
end

local function quoted(job, id) return id and 'trial ' .. id .. ': ' .. Store.trial(job, id).reason or nil end

local function last_unsuccessful(job, stage) return quoted(job, stage and job['last_unsuccessful_' .. stage.name]) end

-- See Facts in policies/doubts.py.
local function doubt_facts(job, best)
  local sampled, measuring = Stages.sampled(job), Stages.measuring(job)
  local ranking = job.key .. ':ranking:' .. sampled.name
  local function score_at(index) return call('ZRANGE', ranking, index, index, 'WITHSCORES')[2] end
  local is_trained = best ~= nil and best.parent ~= nil and Versions.is_current(job, best)
  local first = measuring and Trials.count(job, measuring, 'succeeded') == 0 and measuring or sampled
  local succeeded = Trials.count(job, sampled, 'succeeded')
  local facts = {
    state = job.state, metric = job.metric, is_trained = is_trained, has_given_up = Trainings.has_given_up(job),
    unsuccessful_trainings = job.unsuccessful_trainings,
    unsuccessful_training = last_unsuccessful(job, Stages.promoted(job)),
    first_stage = first.name, infeasible = Trials.count(job, first, 'infeasible'),
    infeasible_example = last_unsuccessful(job, first), succeeded = succeeded,
    best_score = score_at(0), median_score = score_at(math.floor(succeeded / 2)), worst_score = score_at(-1),
    trained_without_files = is_trained and best.output == 'empty' and best.id or nil,
    outdated_best = best ~= nil and best.parent ~= nil and not is_trained and best.id or nil,
    sampler_errors = job.sampler_errors, sampler_error = job.sampler_error,
    unsuccessful_baseline = quoted(job, job.unsuccessful_baseline),
  }
  local baseline = job.baseline_trial and Store.trial(job, job.baseline_trial)
  if baseline and baseline.suggested then facts.baseline = {given = baseline.params, asked = baseline.suggested} end
  local dropped = job.largest_drop and Store.trial(job, Store.words(job.largest_drop)[1])
  if dropped then
    facts.largest_drop = {
      trial = dropped.id, value = dropped.value, search_value = Store.trial(job, dropped.parent).value,
      score = call('ZSCORE', job.key .. ':ranking:' .. dropped.stage, Trials.ranking_member(dropped.id)),
    }
  end
  return facts
end

-- Input: job    Output: the job's fields, with {best, budget, active, trouble, usage, tallies, doubt_facts}
-- `best` is that of the best finalist, or else the best trial of the last stage that has a succeeded one.
-- It takes longer with the running trials.
function Queries.summary(job)
  local best
  for _, stage in ipairs(Stages.all(job)) do best = best_of(job, stage.name, 1)[1] or best end
  best = job.winner or best
  job.best, job.budget, job.active = best and Store.trial(job, best), Proposals.budget(job), Jobs.is_active(job)
  job.usage, job.doubt_facts = Usage.of_job(job), doubt_facts(job, job.best)
  job.tallies = job.has_excused and Tallies.list(job, function(tally) return tally.excused > 0 end)
  for _, id in ipairs(job.troubled and Store.members(job.key .. ':in:running') or {}) do
    local reason = not job.trouble and call('HGET', job.key .. ':trial:' .. id, 'reason')
    if reason then job.trouble = 'trial ' .. id .. ' ' .. reason end
  end
  return job
end

-- Input: job    Output: {spec}, as JSON
function Queries.spec(job) return {spec = call('GET', job.key .. ':spec')} end

-- Input: job; optionally updates    Output: see CodeVersion in model/jobs.py
function Queries.code_version(job, args) return Configuration.version(job, args.updates or num(job.updates)) end

local function listed(job, ids)
  local trials = {}
  for i, id in ipairs(ids) do
    trials[i] = Store.trial(job, id)
    if trials[i] and trials[i].attempt_at then trials[i].seconds_so_far = Usage.seconds(trials[i]) end
  end
  return {trials = trials}
end

-- Input: job, after, most; optionally state    Output: {trials}, those above the id `after`
function Queries.trials(job, args)
  if args.state then
    local key = job.key .. ':in:' .. args.state
    return listed(job, call('ZRANGE', key, args.after + 1, '+inf', 'BYSCORE', 'LIMIT', 0, args.most))
  end
  local ids = {}
  for id = args.after + 1, math.min(args.after + args.most, num(job.trials)) do table.insert(ids, id) end
  return listed(job, ids)
end

-- Input: job, ids    Output: {trials}
function Queries.trials_by_id(job, args) return listed(job, args.ids) end

-- Input: job, stage, most    Output: {trials}, the best first
function Queries.leaders(job, args) return listed(job, best_of(job, args.stage, args.most)) end

-- Input: job, most    Output: {candidates}, search trials among which are the best `most` and the Pareto front
-- With several objectives, it takes longer with the size of that front.
-- With `for_training`, those whose trainings have failed are left out.
function Queries.candidates(job, args)
  return {candidates = (args.for_training and Contenders.for_training or Contenders.for_top)(job, args.most)}
end

-- Input: job, trial    Output: {status}
function Queries.trial_status(job, args)
  return {status = Attempts.trial_status(job, Store.trial(job, args.trial))}
end

-- Input: job, trial    Output: {trial}, and {attempts}, the JSON records of those that have ended
function Queries.attempts(job, args)
  local trial = Store.trial(job, args.trial)
  return {trial = trial, attempts = call('LRANGE', trial.key .. ':attempts', 0, -1)}
end

-- Input: job, most; after, a round's number, or below 0 how many of the last rounds    Output: {rounds}
function Queries.rounds(job, args)
  local rounds, after = {}, args.after < 0 and math.max(num(job.rounds) + args.after, 0) or args.after
  for number = after + 1, math.min(after + args.most, num(job.rounds)) do
    table.insert(rounds, Store.round(job, number))
  end
  return {rounds = rounds}
end

-- Input: job    Output: {values}: for each succeeded first training of the newest version, its parent's value and its own
-- It takes longer with the number of those trials.
function Queries.parent_and_child_values(job)
  local values, newest = {}, nil
  for i, id in ipairs(Stages.promoted(job) and Trainings.ranked(job, 0) or {}) do
    local trial = Store.part(job.key .. ':trial:' .. id, id, {'parent', 'value', 'version', 'replicate'})
    if i > 1 and trial.version ~= newest then break end
    newest = trial.version
    if not trial.replicate then
      table.insert(values, {call('HGET', job.key .. ':trial:' .. trial.parent, 'value'), trial.value})
    end
  end
  return {values = values}
end

-- Input:  job, trial; cursor and most, as for HSCAN
-- Output: {cursor, steps}, a page of `:steps` as fields and values; with the last page, {files} and bytes: `:curves`
function Queries.curves(job, args)
  local trial = Store.trial(job, args.trial)
  local cursor, steps = unpack(call('HSCAN', trial.key .. ':steps', args.cursor, 'COUNT', args.most))
  if cursor ~= '0' then return {cursor = cursor, steps = steps} end
  return {cursor = cursor, steps = steps, files = trial.curve_files or ''}, call('GET', trial.key .. ':curves')
end

-- Input: job, trial    Output: see Silence in model/progress.py
function Queries.silence(job, args)
  local trial = Store.trial(job, args.trial)
  local since = math.max(num(trial.last_output_at), num(trial.attempt_at))
  return {
    seconds = (Store.now - since) / 1000, longest_of_peers = job[trial.stage .. '_longest_silence'], stalls = trial.stalls,
    longest_of_search = trial.parent and job[Stages.sampled(job).name .. '_longest_silence'],
  }
end

-- Input: job, trial    Output: see Evidence in policies/blame.py. It takes longer with the fleet's size.
function Queries.failure_evidence(job, args)
  local trial = Store.trial(job, args.trial)
  local stage = Stages.of(job, trial)
  local running, tallies = {}, {}
  for _, tally in ipairs(Tallies.of_stage(job, stage.name)) do tallies[tally.worker] = tally end
  for _, id in ipairs(Store.members(job.key .. ':in:running')) do
    local name, worker, since = unpack(call('HMGET', job.key .. ':trial:' .. id, 'stage', 'worker', 'attempt_at'))
    if name == stage.name and id ~= tostring(trial.id) then
      running[worker] = math.max(running[worker] or 0, (Store.now - since) / 1000)
    end
  end
  return {
    failed_on = trial.failed_on or '[]', tallies = tallies, running = running,
    seconds = (Store.now - num(trial.attempt_at)) / 1000, deferred = num(job.deferred),
    succeeded = Trials.count(job, stage, 'succeeded'), failed = Trials.count(job, stage, 'failed'),
  }
end

-- Input: job, trial, attempt, rank    Output: {log_end}, the log's length; bytes: its tail
function Queries.log_tail(job, args)
  local tail, length = Progress.log_tail(Store.trial(job, args.trial), args.attempt, args.rank)
  return {log_end = length}, tail
end

-- Input: digest    Output: bytes, the code bundle
function Queries.code(_, args) return {}, call('GET', 'nasq:code:' .. args.digest) end

-- Input: job, trial, rung, score    Output: see RungPeers in policies/pruning.py
function Queries.rung_peers(job, args) return Rungs.peers(job, Store.trial(job, args.trial), args.rung, args.score) end

-- Input: job, trial    Output: {retention}, unless the trial keeps its files whatever its score
function Queries.retention(job, args)
  local trial = Store.trial(job, args.trial)
  if job.keeps_all or trial.baseline or not Stages.is_sampled(job, trial) then return end
  return {retention = Contenders.retention(job)}
end

-- Output: {depths}, each {fleet, queue, count}: how many trials of a job's stage wait for a slot
function Queries.depths()
  local depths = {}
  for _, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    local job = Store.job(id)
    for _, stage in ipairs(Stages.all(job)) do
      local count = call('ZCARD', Deliveries.due_key(job, stage.name))
      if count > 0 then table.insert(depths, {fleet = job.fleet, queue = stage.resources.queue, count = count}) end
    end
  end
  return {depths = depths}
end

-- Output: {holders}, the trials that hold slots; see Holder in model/fleet.py. It takes longer with their number.
function Queries.holders()
  local holders = {}
  for _, id in ipairs(call('SMEMBERS', 'nasq:active')) do
    local job = Store.job(id)
    for _, trial in ipairs(Store.members(job.key .. ':leases')) do
      local bookings = Fleet.bookings_of(job, Store.trial(job, trial))
      table.insert(holders, {job = id, name = job.name, owner = job.owner, trial = trial, bookings = bookings})
    end
  end
  return {holders = holders}
end

-- Input:  roster, the version that the caller has; with_pending, to also read the head of the pending queue
-- Output: see FleetSnapshot in model/fleet.py. It takes longer with the fleet's size.
function Queries.fleet(_, args) return Fleet.snapshot(args.roster, args.with_pending and Pending.HEAD) end

return Queries
