#!lua flags=no-writes
-- Read the whole ledger in one atomic step. It writes nothing, so it also works on a Redis that is full.
-- It leaves out the list of workers and coordinators, jobs' secrets, and keys that expire, such as locks.
--
-- Redis serves nobody else meanwhile. So this takes only each key's DUMP payload, which is much quicker than reading
-- its value into Lua, and leaves the rest to decode.lua.
--
-- Reply: a summary as JSON, the keys, and their payloads

local call = redis.call

local jobs = call('ZRANGE', 'nasq:jobs', 0, -1)
local summary = {
  ledger_format = tonumber(call('GET', 'nasq:format')) or 0, upgrading = call('EXISTS', 'nasq:upgrade') == 1,
  taken_at = tonumber(call('TIME')[1]), jobs = #jobs, active_jobs = call('SCARD', 'nasq:active'), trials = 0,
}
for _, job in ipairs(jobs) do
  summary.trials = summary.trials + (tonumber(call('HGET', 'nasq:job:' .. job, 'trials')) or 0)
end

local keys, payloads, count = {}, {}, 0
for _, key in ipairs(call('KEYS', 'nasq:*')) do
  local is_left_out = string.find(key, '^nasq:members') or string.find(key, '^nasq:job:%w+:secrets$')
  if not is_left_out and call('PTTL', key) == -1 then
    count = count + 1
    keys[count], payloads[count] = key, call('DUMP', key)
  end
end
return {cjson.encode(summary), keys, payloads}
