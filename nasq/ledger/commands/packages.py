"""The commands with which workers agree on a job's packages: `lua/commands/packages.lua`."""

import json

from nasq.ledger.connection import Commands
from nasq.policies.packages import JobPins


class PackageOps(Commands):
    """Reads and changes the versions that a job's machines have installed."""

    def read(self, job: str) -> JobPins:
        return dict(json.loads(self._run("packages.read", job=job, grows=False)["pins"]))

    def replace(self, job: str, before: JobPins, after: JobPins) -> bool:
        """Store `after` and return True, unless another worker has changed the pins from `before`."""
        old, new = json.dumps(before, sort_keys=True), json.dumps(after, sort_keys=True)
        return bool(self._run("packages.replace", job=job, before=old, after=new)["stored"])
