-- The renewal of a lease. A trial that reports metrics sends it every second, so it reads as little as it can, and
-- main.lua loads no job or trial for it. See also extend.lua.

local Leases = require('lib.leases')
local Progress = require('lib.progress')
local Store = require('lib.store')

local Lease = {loads_no_records = true}

-- Extend a lease, and store the attempt's progress.
-- Input:  job, trial, rank, token, lease_ms, progress; bytes: the log's tail, or what follows `progress.log_base`
-- Output: {status, judged_step, shortest_length}, and {lacks_log} if the next call must send the whole tail
function Lease.renew(_, args, log_bytes)
  local job = Store.part('nasq:job:' .. args.job, args.job, {'longest_lease', 'shortest_length'})
  local fields = {'token', 'ending', 'score', 'preempted', unpack(Progress.FIELDS)}
  local trial = Store.part(job.key .. ':trial:' .. args.trial, args.trial, fields)
  local booking, progress = Leases.held(trial, args), args.progress
  if not booking then return {status = 'lost'} end
  if trial.gang then
    Leases.renew_allocation(job, trial, booking, args.lease_ms)
  else
    Leases.renew(job, trial, args.lease_ms)
  end
  local lacks_log = progress.log_base and not Progress.has_log_base(trial, args.rank, progress) or nil
  if lacks_log then progress.log_end = nil end
  Progress.note(trial, args, log_bytes)
  return {
    status = Leases.status(trial), judged_step = trial.judged_step, shortest_length = job.shortest_length,
    lacks_log = lacks_log,
  }
end

return Lease
