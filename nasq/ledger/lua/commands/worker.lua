-- The commands of a worker. Only the holder of a lease's token may write to its trial.
-- A "holder" below is the arguments job, trial, rank and token.

local Artifacts = require('lib.artifacts')
local Attempts = require('lib.attempts')
local Bookings = require('lib.bookings')
local Contenders = require('lib.contenders')
local Deliveries = require('lib.deliveries')
local Fleet = require('lib.fleet')
local Gangs = require('lib.gangs')
local Tallies = require('lib.tallies')
local Jobs = require('lib.jobs')
local Leases = require('lib.leases')
local Pending = require('lib.pending')
local Progress = require('lib.progress')
local Rounds = require('lib.rounds')
local Schema = require('schema')
local Stages = require('lib.stages')
local Store = require('lib.store')
local Trials = require('lib.trials')
local Versions = require('lib.versions')

local Gate, call = Schema.Gate, Store.call

local Worker = {}

-- Whether the scheduler would have nothing to choose: the trial needs only this slot, and no other trial waits for it.
local function can_start_here(job, trial, worker)
  local resources = Stages.resources(job, trial)
  return resources.gpus == 0 and Pending.is_empty() and Deliveries.suits_shared_queue(job, trial)
    and job.fleet == worker.fleet and Store.contains(worker.queues, resources.carrier) -- the message may be outdated
    and not trial.failed_on and not Tallies.is_blamed(job, trial.stage, worker.name)
    and not Fleet.is_draining(worker) and Bookings.fit({{worker = worker, gpus = {}}})
end

-- Return whether a worker has a booking for a trial. One from a shared queue is booked now, or else parked.
local function book_or_park(job, trial, worker)
  if trial.token then return trial.token == Schema.PLACED and trial.holder == worker.id end
  if trial.gate ~= Gate.SENT then return false end
  if not can_start_here(job, trial, worker) then
    Pending.park(job, trial)
    return false
  end
  Bookings.book(trial, {worker = worker, gpus = {}}, Stages.stays_long(job, trial))
  return true
end

-- Start an attempt of the trial whose message a worker has read, or leave the trial to the scheduler.
-- Input:  holder, worker, lease_ms; `reviewed` once the caller has looked for superseded trials
-- Output: {lease}; {review} if the caller must look first; {gathering} while the other ranks of a gang are awaited;
--         or {status} if this message does not start the trial
function Worker.claim(job, args)
  local trial = Store.trial(job, args.trial)
  local review = not args.reviewed and Rounds.may_supersede(trial) and Rounds.due_review(job)
  if review then return {review = review} end
  if trial.gang then return Gangs.claim(job, trial, args) end
  if trial.token ~= args.token then
    if args.rank > 0 or not book_or_park(job, trial, args.worker) then
      return {status = Attempts.trial_status(job, trial)}
    end
    Store.set(trial, {token = args.token})
    Artifacts.note_store(job, trial, args.worker, 0)
    Attempts.start(job, trial, args.worker.name)
  end
  Leases.renew(job, trial, args.lease_ms)
  return {lease = Attempts.lease(job, trial, trial)}
end

-- Send a trial's message again, for a worker that read it but is stopping or has a full disk.
-- Input: job, trial; worker, its id
function Worker.pass_on(job, args)
  local trial = Store.trial(job, args.trial)
  if Trials.has_ended(trial) then
    Deliveries.answer_header(job, trial)
  elseif trial.token == Schema.PLACED and trial.holder == args.worker then
    Pending.unplace(job, trial)
  else
    Deliveries.resend(job, trial)
  end
end

-- Make an S3 manifest the one that counts for its rank.
-- Input:  holder, manifest
-- Output: {saved}, which is false if the lease is lost
function Worker.save(job, args)
  local trial = Store.trial(job, args.trial)
  if not Leases.held(trial, args) then return {saved = false} end
  Artifacts.note_manifest(trial, args.manifest)
  return {saved = true}
end

-- Replace a trial's curves with a compressed copy. The steps that this attempt still sends are in it, and ignored.
-- Input: holder; file, the key of the whole curves in the artifact store if the copy is downsampled; bytes: the copy
function Worker.pack_curves(job, args, packed)
  local trial = Store.trial(job, args.trial)
  if not Leases.held(trial, args) or Store.num(trial.packed) == Store.num(trial.attempts) then return end
  call('SET', trial.key .. ':curves', packed)
  call('UNLINK', trial.key .. ':steps')
  Store.set(trial, {packed = trial.attempts, curve_files = args.file or false})
end

-- Have the model measured that a running trial has stored under the key `input`, unless its architecture has been.
-- The call is repeated until the measure trial has ended. Without `input`, it only looks for an earlier success.
-- Input: holder, input    Output: {measurement}, the measure trial, if there is one
function Worker.request_measurement(job, args)
  local trial = Store.trial(job, args.trial)
  if not Leases.held(trial, args) or trial.state ~= 'running' then return end
  local known = trial.measurement and Store.trial(job, trial.measurement)
  local is_valid = known and known.state == 'succeeded' and Versions.is_current(job, known)
  if is_valid or (known and known.input == args.input) then return {measurement = known} end
  if not args.input then return end
  local created = Trials.create_requested(job, trial, args.input)
  Jobs.settle(job)
  return {measurement = created}
end

-- End the exclusive use of a machine, for a trial that had it only for a timing.
-- Input: holder; resources, those of its later attempts
function Worker.share_machine(job, args)
  local trial = Store.trial(job, args.trial)
  if not Leases.held(trial, args) or trial.state ~= 'running' then return end
  for _, booking in ipairs(Leases.bookings(trial)) do Bookings.share_machine(booking) end
  Store.set(trial, {resources = cjson.encode(args.resources), times_alone = false})
end

-- Leave a text for the other ranks of a gang, and read theirs. Exchanges are numbered from 1.
-- Input:  holder, number, text
-- Output: {status}, and {texts} by rank once every rank has left one
function Worker.exchange(job, args)
  local trial = Store.trial(job, args.trial)
  if not (trial.gang and Leases.held(trial, args)) then return {status = 'lost'} end
  local key = trial.key .. ':exchange:' .. args.number
  call('HSET', key, args.rank, args.text)
  local complete = call('HLEN', key) == #cjson.decode(trial.gang)
  return {status = Leases.status(trial), texts = complete and Store.hash(key) or nil}
end

-- Give a rank's result, and keep its allocation. Rank 0 does so until the other ranks have left.
-- Input:  holder, result
-- Output: {others}, how many other allocations are still held
function Worker.report(job, args)
  local trial = Store.trial(job, args.trial)
  if not (trial.gang and Leases.held(trial, args)) then return {others = 0} end
  Gangs.note_result(trial, args.result)
  return {others = call('ZCARD', trial.key .. ':allocations') - 1}
end

-- End an attempt, or one rank's part in it.
-- Input:  holder, progress, manifest, result, is_outranked, store; bytes: the log's tail
-- Output: {status, discards}, and {retention} if the caller must now apply that policy
function Worker.finish(job, args, log_tail)
  local trial = Store.trial(job, args.trial)
  local booking = Leases.held(trial, args)
  if booking then
    Progress.note(trial, args, log_tail)
    if args.manifest then Artifacts.note_manifest(trial, args.manifest) end
    local field, silence = trial.stage .. '_longest_silence', args.result.score and args.progress.longest_silence
    if silence and silence > (tonumber(job[field]) or -1) then Store.set(job, {[field] = silence}) end
    if trial.gang then
      Gangs.leave(job, trial, booking, args.result)
      if args.rank > 0 and Trials.has_ended(trial) then Deliveries.answer_header(job, trial) end -- rank 0 has left
    else
      Attempts.finish(job, trial, args.result, args.is_outranked)
    end
  end
  return {
    status = Attempts.trial_status(job, trial), discards = Artifacts.take_discards(args.store),
    retention = Contenders.retention_after(job, trial),
  }
end

-- Give up the files of trials that the retention policy has evicted.
-- Input:  job, trials; `store` if the caller can delete files
-- Output: {discards}
function Worker.evict(job, args)
  for _, id in ipairs(args.trials) do
    if Contenders.remove(job, id) then Artifacts.discard(job, Store.trial(job, id)) end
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
