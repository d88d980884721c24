-- The ledger's script runs in Redis's Lua 5.1. nasq/ledger/loader.py provides `require`.
std = "lua51"
read_globals = {"redis", "cjson", "ARGV"}
max_line_length = 124
