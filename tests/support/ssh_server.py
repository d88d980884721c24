"""An SSH server on loopback that stands for a device: `python ssh_server.py FOLDER`.

It runs the commands of the one key that it writes to FOLDER, where it also writes ssh's `config` for the host
`device`. OpenSSH's own server would need an account on the machine.
"""

import asyncio
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import asyncssh

CONFIG = """\
Host device
  HostName 127.0.0.1
  Port {port}
  IdentityFile "{folder}/key"
  IdentityAgent none
  UserKnownHostsFile "{folder}/known_hosts"
"""


async def run_command(session):
    process = await asyncio.create_subprocess_shell(session.command, stdin=PIPE, stdout=PIPE, stderr=PIPE)
    out, err = await process.communicate(await session.stdin.read())
    session.stdout.write(out)
    session.stderr.write(err)
    session.exit(process.returncode)


async def serve(folder):
    host_key, user_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    server = await asyncssh.listen(
        "127.0.0.1",
        0,
        server_host_keys=[host_key],
        authorized_client_keys=asyncssh.import_authorized_keys(user_key.export_public_key().decode()),
        process_factory=run_command,
        encoding=None,
    )
    (folder / "key").touch(0o600)
    user_key.write_private_key(folder / "key")
    known = f"[127.0.0.1]:{server.get_port()} {host_key.export_public_key().decode()}"
    (folder / "known_hosts").write_text(known)
    (folder / "config").write_text(CONFIG.format(port=server.get_port(), folder=folder))
    print("The device is ready", file=sys.stderr)
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1])))
