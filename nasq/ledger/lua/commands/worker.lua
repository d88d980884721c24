-- The commands of a worker. Only the holder of a lease's token may write to its trial.
-- A "holder" below is the arguments job, trial, rank and token.

local Artifacts = require('lib.artifacts')
local Attempts = require('lib.attempts')
local Deliveries = require('lib.deliveries')
local FairShare = require('lib.fair_share')
local Gangs = require('lib.gangs')
local Histories = require('lib.histories')
local Leases = require('lib.leases')
local Pending = require('lib.pending')
local Rounds = require('lib.rounds')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')

local Gate, call = Schema.Gate, Store.call

local Worker = {}

local function may_start(job, trial, worker)
  if trial.state ~= 'queued' or trial.token or job.fleet ~= worker.fleet then return false end
  return (trial.gate == Gate.SENT or trial.gate == Gate.PARKED) and Deliveries.reach(worker, Stages.resources(job, trial))
end

-- Return what the scheduler must look at before this claim can start the trial, or nil if nothing.
local function open_questions(job, trial, args)
  local resources = Stages.resources(job, trial)
  local fits = resources.replicas == 1 and #args.gpus == resources.gpus
    and Leases.fit({args}, resources.milli_gpu, args.gpu_capacity)
  if fits and args.scheduled then return nil end
  local rivals = FairShare.rivals(job, trial, args.worker)
  local needs_placement = not fits or not Pending.is_empty() or trial.failed_on ~= nil
    or Histories.is_blamed(job, trial.stage, args.worker.name)
  if #rivals == 0 and not needs_placement then return nil end
  local turn = #rivals > 0 and FairShare.own_turn(job, trial) or FairShare.turn(job, trial, 0)
  return {request = resources.request, turn = turn, rivals = rivals, needs_placement = needs_placement}
end

-- Start an attempt under a lease, and book its slot and GPUs.
-- Input:  holder, chord, worker, gpus, accelerator, gpu_capacity, lease_ms; `scheduled` once the scheduler has agreed;
--         `reviewed` once it has looked for superseded trials
-- Output: {lease}; {review} or {unscheduled} if the scheduler must decide first; {gathering} while the other ranks
--         of a gang are awaited; or {status} if this message may not start the trial
function Worker.claim(job, args)
  local trial = Store.trial(job, args.trial)
  local review = not args.reviewed and Rounds.may_supersede(trial) and Rounds.due_review(job)
  if review then return {review = review} end
  if trial.gang then return Gangs.claim(job, trial, args) end
  if trial.token ~= args.token then
    if args.rank > 0 or not may_start(job, trial, args.worker) then
      return {status = Attempts.trial_status(job, trial, args.chord)}
    end
    local questions = open_questions(job, trial, args)
    if questions then return {unscheduled = questions} end
    Leases.book(trial, args, Stages.resources(job, trial).milli_gpu)
    Store.set(trial, {token = args.token})
    Artifacts.note_store(job, trial, args.worker, 0)
    Attempts.start(job, trial, args.worker.name, args.accelerator)
  end
  Leases.renew(job, trial, args.lease_ms)
  return {lease = Attempts.lease(job, trial, trial)}
end

-- Send a trial's message again, for a worker that read it but is stopping or has a full disk.
-- Input: job, trial
function Worker.pass_on(job, args)
  local trial = Store.trial(job, args.trial)
  if Trials.has_ended(trial) then Deliveries.answer_header(job, trial) else Deliveries.resend(job, trial) end
end

-- Return the trial or the allocation that the caller holds, or nil if it has lost the lease.
local function own_booking(trial, args)
  if trial.gang then return Gangs.own_allocation(trial, args) end
  return trial.token == args.token and trial or nil
end

-- See LeaseStatus in messages.py.
local function lease_status(trial)
  if trial.state ~= 'running' or trial.ending then return 'cancelled' end
  return trial.score and 'done' or trial.halted and 'stopped' or 'keep'
end

-- Extend a lease, and store the attempt's progress.
-- Input:  holder, lease_ms, progress; bytes: the log's tail
-- Output: {status}
function Worker.renew(job, args, log_tail)
  local trial = Store.trial(job, args.trial)
  local booking = own_booking(trial, args)
  if not booking then return {status = 'lost'} end
  if trial.gang then
    Leases.renew_allocation(job, trial, booking, args.lease_ms)
  else
    Leases.renew(job, trial, args.lease_ms)
  end
  Attempts.note_progress(job, trial, args, log_tail)
  return {status = lease_status(trial)}
end

-- Make an S3 manifest the one that counts for its rank.
-- Input:  holder, manifest
-- Output: {saved}, which is false if the lease is lost
function Worker.save(job, args)
  local trial = Store.trial(job, args.trial)
  if not own_booking(trial, args) then return {saved = false} end
  Artifacts.note_manifest(trial, args.manifest)
  return {saved = true}
end

-- Replace a trial's curves with a compressed copy. The steps that this attempt still sends are in it, and ignored.
-- Input: holder; file, the key of the whole curves in the artifact store if the copy is downsampled; bytes: the copy
function Worker.pack_curves(job, args, packed)
  local trial = Store.trial(job, args.trial)
  if not own_booking(trial, args) or Store.num(trial.packed) == Store.num(trial.attempts) then return end
  call('SET', trial.key .. ':curves', packed)
  call('UNLINK', trial.key .. ':steps')
  Store.set(trial, {packed = trial.attempts, curve_files = args.file and (trial.curve_files or '') .. ' ' .. args.file})
end

-- Leave a text for the other ranks of a gang, and read theirs. Exchanges are numbered from 1.
-- Input:  holder, number, text
-- Output: {status}, and {texts} by rank once every rank has left one
function Worker.exchange(job, args)
  local trial = Store.trial(job, args.trial)
  if not (trial.gang and own_booking(trial, args)) then return {status = 'lost'} end
  local key = trial.key .. ':exchange:' .. args.number
  call('HSET', key, args.rank, args.text)
  local complete = call('HLEN', key) == #cjson.decode(trial.gang)
  return {status = lease_status(trial), texts = complete and Store.hash(key) or nil}
end

-- Give a rank's result, and keep its allocation. Rank 0 does so until the other ranks have left.
-- Input:  holder, result
-- Output: {others}, how many other allocations are still held
function Worker.report(job, args)
  local trial = Store.trial(job, args.trial)
  if not (trial.gang and own_booking(trial, args)) then return {others = 0} end
  Gangs.note_result(trial, args.result)
  return {others = call('ZCARD', trial.key .. ':allocations') - 1}
end

-- End an attempt, or one rank's part in it.
-- Input:  holder, chord, progress, result, is_outranked, store; bytes: the log's tail
-- Output: {status, discards}, and {retention} if the caller must now apply that policy
function Worker.finish(job, args, log_tail)
  local trial = Store.trial(job, args.trial)
  local booking = own_booking(trial, args)
  if booking then
    Attempts.note_progress(job, trial, args, log_tail)
    local field, silence = trial.stage .. '_longest_silence', args.result.score and args.progress.longest_silence
    if silence and silence > (tonumber(job[field]) or -1) then Store.set(job, {[field] = silence}) end
    if trial.gang then
      Gangs.leave(job, trial, booking, args.result, args.chord)
    else
      Attempts.finish(job, trial, args.result, args)
    end
  end
  return {
    status = Attempts.trial_status(job, trial, args.chord), discards = Artifacts.take_discards(args.store),
    retention = not trial.discarded and Artifacts.is_contender(job, trial) and Artifacts.retention(job) or nil,
  }
end

-- Give up the files of trials that the retention policy has evicted.
-- Input:  job, trials; `store` if the caller can delete files
-- Output: {discards}
function Worker.evict(job, args)
  for _, id in ipairs(args.trials) do
    if call('HDEL', job.key .. ':contenders', id) == 1 then Artifacts.discard(job, Store.trial(job, id)) end
  end
  return {discards = args.store and Artifacts.take_discards(args.store) or {}}
end

-- Input: store    Output: {discards}
function Worker.take_discards(_, args) return {discards = Artifacts.take_discards(args.store)} end

-- Confirm that files have been deleted.
-- Input: store; trials, as "JOB:TRIAL"
function Worker.confirm_discards(_, args)
  for _, member in ipairs(args.trials) do call('ZREM', 'nasq:discards:' .. args.store, member) end
end

return Worker
