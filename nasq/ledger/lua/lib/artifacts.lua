-- Which of a trial's files count, and which must be deleted. lib/contenders.lua has those that are kept.

local Expiries = require('lib.expiries')
local Store = require('lib.store')

local call, set, words = Store.call, Store.set, Store.words

local DISCARDS_AT_ONCE = 4
local DISCARD_AGAIN_AFTER = 60000

local Artifacts = {}

local function is_borrowed(job_id, store) return call('HEXISTS', 'nasq:borrowed', job_id .. ' ' .. store) == 1 end

-- Note the artifact store of the worker that runs a rank.
function Artifacts.note_store(job, trial, worker, rank)
  if worker.in_s3 and not job.in_s3 then set(job, {in_s3 = 1}) end
  local known = words(trial.stores)
  if rank > 0 and Store.contains(known, worker.store) then return end
  local stores = {}
  for _, other in ipairs(known) do
    if other ~= worker.store then table.insert(stores, other) end
  end
  table.insert(stores, rank == 0 and #stores + 1 or 1, worker.store)
  set(trial, {stores = table.concat(stores, ' ')})
end

-- Let a manifest, `{attempt, rank, serial, key}`, replace its rank's last one and those of earlier attempts.
-- A request can arrive after a later one, and then changes nothing.
function Artifacts.note_manifest(trial, manifest)
  local saved = {manifest}
  for _, old in ipairs(cjson.decode(trial.saved or '[]')) do
    if old.attempt == manifest.attempt then
      if old.rank ~= manifest.rank then
        table.insert(saved, old)
      elseif old.serial > manifest.serial then
        return
      end
    end
  end
  table.sort(saved, function(one, other) return one.rank < other.rank end)
  set(trial, {saved = cjson.encode(saved)})
end

-- Return what an attempt starts from: its trial's earlier files, or else its parent's checkpoints.
function Artifacts.for_attempt(job, trial)
  local files = {
    saved = trial.saved, stray = trial.stray ~= nil,
    output_since = trial.output_since, checkpoints_since = trial.checkpoints_since,
  }
  local stores = words(trial.stores)
  files.borrowed, files.in_other_stores = is_borrowed(job.id, stores[#stores] or ''), #stores > 1
  files.has_run = trial.last_output_at ~= nil
  local parent = job.inherit and trial.parent and Store.trial(job, trial.parent)
  if parent then
    files.source = {trial = parent.id, attempts = parent.attempts, saved = parent.saved, discarded = parent.discarded}
  end
  return files
end

-- Have the workers delete a trial's files, and its measure trial's. Those of a promoted trial or the baseline stay.
function Artifacts.discard(job, trial)
  if trial.discarded or trial.promoted or trial.baseline or not job.keep or job.keeps_all then return end
  if trial.measurement then Artifacts.discard(job, Store.trial(job, trial.measurement)) end
  for _, store in ipairs(words(trial.stores)) do
    call('ZADD', 'nasq:discards:' .. store, Store.now, job.id .. ':' .. trial.id)
  end
  set(trial, {discarded = 1, saved = false})
end

-- Return some "JOB:TRIAL" whose files a worker must delete. They come up again unless it confirms them.
function Artifacts.take_discards(store)
  local key = 'nasq:discards:' .. store
  local taken = {}
  for _, member in ipairs(Expiries.passed(key, DISCARD_AGAIN_AFTER, DISCARDS_AT_ONCE)) do
    if is_borrowed(string.match(member, '^[^:]+'), store) then
      call('ZREM', key, member)
    else
      call('ZADD', key, Store.now + DISCARD_AGAIN_AFTER, member)
      table.insert(taken, member)
    end
  end
  return taken
end

return Artifacts
