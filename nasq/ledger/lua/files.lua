-- Which files count, and which are kept. On a trial, `stores` lists the artifact stores of the workers that
-- ran it, rank 0's last. With S3, `saved` lists the keys of its manifests, one for each rank that has saved.

local DISCARDS_AT_ONCE = 4
local DISCARD_AGAIN_AFTER = 60000

local function note_store(job, trial, store, rank)
  if not job.in_s3 and string.match(store, '^s3%-') then set(job, {in_s3 = 1}) end
  local stores = {}
  for _, other in ipairs(words(trial.stores)) do
    if other ~= store then table.insert(stores, other) end
  end
  if rank == 0 or not holds(words(trial.stores), store) then
    table.insert(stores, rank == 0 and #stores + 1 or 1, store)
    set(trial, {stores = table.concat(stores, ' ')})
  end
end

-- It replaces this rank's manifest, and those of earlier attempts. A request can come after a later one.
local function note_manifest(trial, key)
  local function read(manifest)
    local attempt, rank, serial = string.match(manifest, '/attempt%-(%d+)/rank%-(%d+)/(%d+)')
    return {attempt = attempt, rank = num(rank), serial = num(serial)}
  end
  local new, saved = read(key), {key}
  for _, other in ipairs(words(trial.saved)) do
    local old = read(other)
    if old.attempt == new.attempt then
      if old.rank ~= new.rank then
        table.insert(saved, other)
      elseif old.serial > new.serial then
        return
      end
    end
  end
  table.sort(saved, function(one, other) return read(one).rank < read(other).rank end)
  set(trial, {saved = table.concat(saved, ' ')})
end

-- What an attempt starts from: its trial's earlier files, or else its search trial's checkpoints.
local function files_for(job, trial)
  local source = job.inherit and trial.search_trial and get_trial(job, trial.search_trial)
  return {
    saved = words(trial.saved), stray = trial.stray ~= nil,
    source = source and not source.discarded and {trial = source.id, attempts = source.attempts, saved = words(source.saved)} or nil,
  }
end

-- Whether a trial that ended now would keep its files. `score` is nil unless it has succeeded.
local function would_keep(job, trial, score)
  if trial.stage == 'train' or not job.keep then return true end
  return score ~= nil and call('ZCOUNT', job.key .. ':ranking:search', '-inf', score) < num(job.keep)
end

local function discard(job, trial)
  if trial.discarded or trial.train_trial then return end
  for _, store in ipairs(words(trial.stores)) do
    call('ZADD', 'nasq:discards:' .. store, now, job.id .. ':' .. trial.id)
  end
  set(trial, {discarded = 1, saved = false})
end

-- Called just before a trial is ranked. Either its own files go, or those of the leader that it displaces.
local function make_way(job, trial, score)
  if not would_keep(job, trial, score) then return discard(job, trial) end
  local last = trial.stage == 'search' and job.keep and ranked(job, 'search', job.keep - 1, job.keep - 1)[1]
  if last then discard(job, get_trial(job, last)) end
end

-- They come up again unless the worker confirms them.
local function take_discards(store)
  local key = 'nasq:discards:' .. store
  local taken = call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, DISCARDS_AT_ONCE)
  for _, member in ipairs(taken) do call('ZADD', key, now + DISCARD_AGAIN_AFTER, member) end
  return taken
end
