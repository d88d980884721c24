-- What a running attempt reports: metrics, the end of its log, and what holds it up.
--
-- Every renewal of a lease comes here, so the trial may be a `Store.part` with the fields of `Progress.FIELDS`. The
-- job, and the modules that need it, are loaded only when they are needed.

local Store = require('lib.store')

local call, num, set = Store.call, Store.num, Store.set

local STALL_NOTICE_PAUSE = 600000

local Progress = {}

Progress.FIELDS = {
  'state', 'gang', 'halted', 'attempts', 'packed', 'reason', 'value', 'step', 'origins', 'curves_id', 'last_output_at',
  'peak_gpu_memory', 'has_checkpoint', 'judged_step', 'suspending',
}

local function log_field(attempt, rank) return rank > 0 and attempt .. '/' .. rank or attempt end

-- A log's tail is stored in two parts, so that a renewal need not send all of it again for each new line.
local function note_log(trial, rank, progress, bytes)
  local key, field = trial.key .. ':logs', log_field(trial.attempts, rank)
  if progress.log_base then
    call('HSET', key, field .. ':more', bytes)
  else
    call('HSET', key, field, bytes, field .. ':end', progress.log_end)
    call('HDEL', key, field .. ':more')
  end
end

-- Return the last bytes of a log, and its length.
function Progress.log_tail(trial, attempt, rank)
  local field = log_field(attempt, rank)
  local tail, length, more = unpack(call('HMGET', trial.key .. ':logs', field, field .. ':end', field .. ':more'))
  return (tail or '') .. (more or ''), num(length) + #(more or '')
end

-- Whether the ledger has the part of the log that `progress` continues. It may have come back from an older copy.
function Progress.has_log_base(trial, rank, progress)
  return num(call('HGET', trial.key .. ':logs', log_field(trial.attempts, rank) .. ':end')) == progress.log_base
end

local function note_trouble(job, trial, progress)
  set(trial, {reason = progress.trouble ~= '' and progress.trouble})
  if trial.reason then set(job, {troubled = 1}) end
  if progress.stalled and math.abs(Store.now - num(job.stall_noticed_at)) > STALL_NOTICE_PAUSE then
    set(job, {stall_noticed_at = Store.now})
    require('lib.notices').add(job, 'stalled', trial.id, {trial = trial.id, reason = trial.reason})
  end
end

-- Store new points of the curves. If the attempt has dropped any since the last call, it sends all the others anew.
local function note_steps(trial, progress)
  local curves_id = progress.drops > 0 and trial.attempts .. ':' .. progress.drops
  if curves_id and curves_id ~= trial.curves_id then
    call('UNLINK', trial.key .. ':steps', trial.key .. ':curves')
    call('HDEL', trial.key, 'curve_files')
    set(trial, {curves_id = curves_id})
  end
  for field, value in pairs(progress.steps) do call('HSET', trial.key .. ':steps', field, value) end
end

-- Store what a rank has reported since its last call. Only rank 0's metrics count.
-- `args` has job, rank and progress, and at the attempt's end its result.
function Progress.note(trial, args, log_bytes)
  local progress, changes = args.progress, {}
  if progress.trouble and trial.state == 'running' then note_trouble(Store.job(args.job), trial, progress) end
  if progress.wrote_ago_ms then
    local by_other_ranks = trial.gang and math.min(num(trial.last_output_at), Store.now) or 0
    changes.last_output_at = math.max(Store.now - progress.wrote_ago_ms, by_other_ranks)
  end
  if args.rank == 0 and progress.metrics then
    changes.metrics, changes.value = progress.metrics, progress.value or false
    changes.step, changes.origins = progress.step or false, progress.origins or false
  end
  if args.rank == 0 then
    changes.attributes, changes.suggested, changes.warnings = progress.attributes, progress.suggested, progress.warnings
  end
  if trial.output ~= 'files' then changes.output = progress.output end
  if progress.gpu_peak and progress.gpu_peak.memory > num(trial.peak_gpu_memory) then
    changes.peak_gpu_memory, changes.gpu_capacity = progress.gpu_peak.memory, progress.gpu_peak.capacity
  end
  if progress.prune and trial.state == 'running' and not trial.halted then changes.halted = progress.prune end
  set(trial, changes)
  if args.rank == 0 and num(trial.packed) ~= num(trial.attempts) then note_steps(trial, progress) end
  if progress.log_end then note_log(trial, args.rank, progress, log_bytes) end
  if progress.rungs then require('lib.rungs').record(Store.job(args.job), trial, progress.rungs) end
  if progress.restart then require('lib.curve_reports').note_restart(Store.job(args.job), trial, progress.restart) end
  if progress.curve then
    require('lib.curve_reports').note(args.job, trial, progress.curve, args.result and args.result.score)
  end
end

return Progress
