"""Ask a registry which image a tag names. Apptainer can pull by digest, but does not tell a tag's digest."""

import base64
import hashlib
import json
import os
import re
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from nasq.worker.containers.image import DOCKER_HUB, ContainerError, full_name, split_reference

_SECONDS = 60
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def current_digest(reference: str) -> str:
    """Return the name, with a digest, of the image that `reference` names now. Raise ContainerError."""
    registry, repository, version = split_reference(reference)
    if ":" in version:
        return full_name(reference)
    host = "registry-1.docker.io" if registry == DOCKER_HUB else registry
    scheme = "http" if os.environ.get("APPTAINER_NOHTTPS", "").lower() in ("1", "true") else "https"
    try:
        manifest = _get_signed_in(f"{scheme}://{host}/v2/{repository}/manifests/{version}", registry)
    except HTTPError as error:
        words = " ".join(error.read(500).decode(errors="replace").split())
        raise ContainerError(f"{registry} answers {error.code} for {reference}: {words}") from None
    except (OSError, HTTPException, ValueError, KeyError) as error:
        cause = getattr(error, "reason", error)
        raise ContainerError(f"cannot ask {registry} for {reference}: {cause}") from None
    return f"{registry}/{repository}@sha256:{hashlib.sha256(manifest).hexdigest()}"


def _get_signed_in(url: str, registry: str) -> bytes:
    try:
        return _get(url, None)
    except HTTPError as error:
        if error.code != HTTPStatus.UNAUTHORIZED:
            raise
        challenge = error.headers.get("WWW-Authenticate", "")
    authorization = _login(registry)
    if challenge.lower().startswith("bearer"):
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.pop("realm")
        answer = json.loads(_get(f"{realm}{'&' if '?' in realm else '?'}{urlencode(fields)}", authorization))
        authorization = f"Bearer {answer.get('token') or answer['access_token']}"
    return _get(url, authorization)


def _get(url: str, authorization: str | None) -> bytes:
    request = Request(url, headers={"Accept": ", ".join([*_MANIFESTS, "application/json"])})
    if authorization:
        request.add_unredirected_header("Authorization", authorization)
    with urlopen(request, timeout=_SECONDS) as reply:
        return bytes(reply.read())


def _login(registry: str) -> str | None:
    """Return the header for the login that Apptainer would use at a registry, if it has one."""
    user, password = (os.environ.get(f"APPTAINER_DOCKER_{part}") for part in ("USERNAME", "PASSWORD"))
    if user and password:
        return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    folder = Path(os.environ.get("APPTAINER_CONFIGDIR") or Path.home() / ".apptainer")
    for file in (folder / "docker-config.json", Path.home() / ".docker" / "config.json"):
        with suppress(OSError, ValueError, KeyError):
            for address, login in json.loads(file.read_text())["auths"].items():
                host = address.rpartition("://")[2].partition("/")[0]
                if host in (registry, f"index.{registry}"):
                    return f"Basic {login['auth']}"
    return None
