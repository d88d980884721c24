"""Join the files of `lua/` into the one script that Redis runs, and map its line numbers back to them."""

import re
from importlib.resources import files

# Redis has no `require`. Each file becomes a function, which runs when a call first requires it.
_PRELUDE = """\
local definitions, loaded = {}, {}
local function require(name)
  loaded[name] = loaded[name] or definitions[name]()
  return loaded[name]
end"""


def _read_files() -> dict[str, str]:
    root = files("nasq.ledger") / "lua"
    paths = [f"{folder}/{file.name}" for folder in ("lib", "commands") for file in (root / folder).iterdir()]
    return {
        path: (root / path).read_text("utf-8")
        for path in ["main.lua", "schema.lua", *sorted(paths)]
        if path.endswith(".lua")
    }


def _join(sources: dict[str, str]) -> list[tuple[str, str]]:
    """Return the script's lines, each with the file and the line that it came from. Comments are left out."""
    lines = [(line, "loader.py") for line in _PRELUDE.splitlines()]
    for path, source in sources.items():
        lines.append(
            (f"definitions['{path.removesuffix('.lua').replace('/', '.')}'] = function()", "loader.py")
        )
        numbered = enumerate(source.splitlines(), 1)
        lines += [
            (line, f"lua/{path}:{number}") for number, line in numbered if line and not line.startswith("--")
        ]
        lines.append(("end", "loader.py"))
    return [*lines, ("return require('main')", "loader.py")]


_SOURCES = _read_files()
_LINES = _join(_SOURCES)

FORMAT = int(re.findall(r"Schema\.FORMAT = (\d+)", _SOURCES["schema.lua"])[0])
"""The format of the ledger that this release writes."""


def script(flags: str = "") -> str:
    """Return the ledger's Lua script, with `flags` on its shebang line.

    Because of that line, a Redis that is out of memory refuses a call before it starts, not halfway through.
    """
    return "\n".join([f"#!lua {flags}".strip(), *(line for line, _ in _LINES)])


def extend_script() -> str:
    """Return the script that only extends a lease."""
    return (files("nasq.ledger") / "lua" / "extend.lua").read_text("utf-8")


def locate(error: str) -> str:
    """Replace the script's line numbers in an error from Redis with the source files and their lines."""
    return re.sub(r"@?user_script:(\d+)", lambda found: _LINES[int(found[1]) - 2][1], error)
