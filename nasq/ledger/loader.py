"""Join the files of `lua/` into the one script that Redis runs, and map its line numbers back to them."""

import re
from pathlib import Path

# Redis has no `require`. Each file becomes a function, which runs when a call first requires it.
_PRELUDE = """\
local definitions, loaded = {}, {}
local function require(name)
  loaded[name] = loaded[name] or definitions[name]()
  return loaded[name]
end"""

_ROOT = Path(__file__).with_name("lua")
_SOURCES = {
    path.relative_to(_ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted(_ROOT.rglob("*.lua"))
    if path.name != "extend.lua"
}

FORMAT = int(re.findall(r"Schema\.FORMAT = (\d+)", _SOURCES["schema.lua"])[0])
"""The format of the ledger that this release writes."""


def script(flags: str = "") -> str:
    """Return the ledger's Lua script, with `flags` on its shebang line.

    Because of that line, a Redis that is out of memory refuses a call before it starts, not halfway through.
    """
    parts = [f"#!lua {flags}".strip(), _PRELUDE]
    for path, source in _SOURCES.items():
        name = path.removesuffix(".lua").replace("/", ".")
        parts.append(f"definitions['{name}'] = function() -- lua/{path}\n{source}\nend")
    return "\n".join([*parts, "return require('main')"])


def extend_script() -> str:
    """Return the script that only extends a lease."""
    return (_ROOT / "extend.lua").read_text("utf-8")


def locate(error: str) -> str:
    """Replace the script's line numbers in an error from Redis with the source files and their lines."""
    return re.sub(r"@?user_script:(\d+)", lambda found: _origin(int(found[1])), error)


def _origin(number: int) -> str:
    """Return the file and the line from which the script has its line `number`."""
    earlier_lines = script().split("\n")[: number - 1]
    for distance, line in enumerate(reversed(earlier_lines), 1):
        if line.startswith("definitions["):
            return f"{line.rpartition(' ')[2]}:{distance}"
    return "loader.py"
