#!lua
-- Replace the ledger with the keys that stage.lua wrote, in one atomic step. The list of workers and coordinators
-- stays. Redis refuses the call before it starts if it is full, and every check comes before the first write.
--
-- ARGV: the prefix of the temporary names, how many keys must have it, 1 if jobs may be removed, and patterns of
--       more keys to remove
-- Reply: "done" with the ids of the jobs that were there, "occupied" with the same, or "incomplete"

local call = redis.call
local prefix = ARGV[1]

local staged = call('KEYS', prefix .. 'nasq:*')
if #staged ~= tonumber(ARGV[2]) then return {'incomplete', {}} end
local jobs = call('ZRANGE', 'nasq:jobs', 0, -1)
if #jobs > 0 and ARGV[3] ~= '1' then return {'occupied', jobs} end

for _, pattern in ipairs({'nasq:*', unpack(ARGV, 4)}) do
  for _, key in ipairs(call('KEYS', pattern)) do
    if not string.find(key, '^nasq:members') then call('UNLINK', key) end
  end
end
for _, key in ipairs(staged) do
  call('PERSIST', key)
  call('RENAME', key, string.sub(key, #prefix + 1))
end
call('SET', 'nasq-restored', prefix) -- so that the dashboard drops what it has read
return {'done', jobs}
