#!lua flags=allow-oom
-- Turn some of this server's own DUMP payloads, which other versions of Redis may not read, into plain values.
-- Each passes through a temporary key. The call leaves nothing behind, so it is kept out of the append-only file.
--
-- ARGV: keys and their payloads, alternating
-- Reply: an entry for each key, which is the JSON `[KEY, TYPE, VALUE]`. A hash's value alternates fields and values,
--        and a sorted set's alternates members and scores. cjson leaves bytes above 127 as they are.

local call = redis.call

local TEMPORARY = 'nasq-backup'
local READ = {
  string = {'GET', TEMPORARY},
  hash = {'HGETALL', TEMPORARY},
  list = {'LRANGE', TEMPORARY, '0', '-1'},
  set = {'SMEMBERS', TEMPORARY},
  zset = {'ZRANGE', TEMPORARY, '0', '-1', 'WITHSCORES'},
}

redis.set_repl(redis.REPL_NONE)
local entries = {}
for i = 1, #ARGV, 2 do
  call('RESTORE', TEMPORARY, '0', ARGV[i + 1], 'REPLACE')
  local kind = call('TYPE', TEMPORARY).ok
  entries[#entries + 1] = cjson.encode({ARGV[i], kind, call(unpack(READ[kind]))})
end
call('DEL', TEMPORARY)
return entries
