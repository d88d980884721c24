-- The commands that settle a shared fleet's artifact store, and whose files a job has.

local Store = require('lib.store')

local call = Store.call

local Stores = {}

-- Read the fleet's artifact store. Record `store` first if there is none yet, or with `replace`.
-- Input: optionally store, as JSON, and replace    Output: {store}, if there is one
function Stores.fleet_store(_, args)
  if args.store then call(args.replace and 'SET' or 'SETNX', 'nasq:members:store', args.store) end
  return {store = call('GET', 'nasq:members:store') or nil}
end

-- Output: {borrowed}, each as "JOB STORE"
function Stores.borrowed() return {borrowed = call('HKEYS', 'nasq:borrowed')} end

-- Make all borrowed files this ledger's own.
function Stores.take_over() call('UNLINK', 'nasq:borrowed') end

return Stores
