#!lua
-- Extend a lease and store the newest output, if nothing else has happened to the trial. This is the most frequent
-- call by far, so it is a script of its own, which costs half as much as a command of main.lua.
--
-- It does not write to the append-only file, whose sync would cost as much again. A restart of Redis loses its
-- changes, so the worker repeats them with `lease.renew` twice a lease.
--
-- Reply: 1, or nothing if the worker must call `lease.renew` instead, as it always must for a gang.

local format, job, trial, token, known_judged_step, lease_ms, wrote_ago_ms, log_base, log_after_base = unpack(ARGV)

local call, key = redis.call, 'nasq:job:' .. job .. ':trial:' .. trial
local holder, state, halted, suspending, preempted, attempt, judged_step =
  unpack(call('HMGET', key, 'token', 'state', 'halted', 'suspending', 'preempted', 'attempts', 'judged_step'))
if holder ~= token or state ~= 'running' or halted or suspending or preempted then return end
if tonumber(judged_step) ~= tonumber(known_judged_step) or call('GET', 'nasq:format') ~= format then return end
if log_base ~= '' and call('HGET', key .. ':logs', attempt .. ':end') ~= log_base then return end

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
redis.set_repl(redis.REPL_NONE)
call('ZADD', 'nasq:job:' .. job .. ':leases', now + lease_ms, trial)
if wrote_ago_ms ~= '' then call('HSET', key, 'last_output_at', now - wrote_ago_ms) end
if log_base ~= '' then call('HSET', key .. ':logs', attempt .. ':more', log_after_base) end
return 1
