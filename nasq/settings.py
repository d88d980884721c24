"""Settings: `NASQ_*` variables, also read from `.env` in the current folder."""

import base64
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlencode, urlsplit

from pydantic import AfterValidator, BaseModel, Field, ValidationError, field_validator

from nasq.errors import InputError
from nasq.spec.errors import cause


def _absolute(path: Path) -> Path:
    try:
        return path.expanduser().resolve()
    except RuntimeError:
        raise ValueError(
            f"{path} names the home of an unknown user, or has a loop of symbolic links"
        ) from None


AbsolutePath = Annotated[Path, AfterValidator(_absolute)]

_S3_URL = re.compile(r"s3://([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((/\w[\w.-]*)*)/?", re.ASCII)
_AWS_VARIABLES = {
    "aws_endpoint": ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"],
    "aws_region": ["AWS_REGION", "AWS_DEFAULT_REGION"],
    "aws_access_key": ["AWS_ACCESS_KEY_ID"],
    "aws_secret_key": ["AWS_SECRET_ACCESS_KEY"],
    "aws_session_token": ["AWS_SESSION_TOKEN"],
}
"""The settings whose variables are not named NASQ_*. The first variable that is set counts."""


@dataclass(frozen=True)
class S3Access:
    """The location of an S3 artifact store, and the credentials for it."""

    bucket: str
    prefix: str
    endpoint: str | None
    region: str | None
    access_key: str = field(repr=False)
    secret_key: str = field(repr=False)
    session_token: str | None = field(repr=False)
    authority: str | None = field(default=None, repr=False)
    """The certificate of an authority to trust beside the system's, as PEM."""

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")


class Settings(BaseModel):
    """The settings of one process. `load_settings` reads them from its variables."""

    redis_url: str | None = Field(default=None, repr=False)
    ca_certificate: str | None = Field(default=None, repr=False)
    """The certificate of the authority that has signed those of Redis and S3: PEM, or only its Base64."""
    home: AbsolutePath = Field(default=Path("~/.nasq"), validate_default=True)
    artifacts: str | None = None
    """A folder's absolute path, or an `s3://` URL."""
    s3_endpoint: str | None = None
    s3_access_key: str | None = Field(default=None, repr=False)
    s3_secret_key: str | None = Field(default=None, repr=False)
    aws_endpoint: str | None = None
    aws_region: str | None = None
    aws_access_key: str | None = Field(default=None, repr=False)
    aws_secret_key: str | None = Field(default=None, repr=False)
    aws_session_token: str | None = Field(default=None, repr=False)
    grace_seconds: float = Field(default=10, ge=0, le=3600)
    """How long a trial has from SIGTERM to SIGKILL."""
    lease_seconds: float = Field(default=30, ge=1, le=3600)
    """How long a worker keeps its trials without renewing their leases."""
    heartbeat_file: AbsolutePath | None = None
    """A file for health checks. A worker or coordinator touches it each time that it has reached Redis."""
    notify: str = Field(default="", repr=False)
    """Apprise URLs, with spaces between them, that get the notices of every job of this coordinator."""
    flower_auth: str | None = Field(default=None, repr=False)
    """`user:password` for Flower's pages."""
    dashboard_auth: str | None = Field(default=None, repr=False)
    """`user:password` for the dashboard."""

    @field_validator("artifacts")
    @classmethod
    def _folder_or_bucket(cls, artifacts: str | None) -> str | None:
        if artifacts is None or _S3_URL.fullmatch(artifacts):
            return artifacts
        if re.match(r"\w+://|s3:", artifacts, re.IGNORECASE):
            raise ValueError(
                "expected a folder, s3://BUCKET or s3://BUCKET/PREFIX, with a bucket's name in lower case "
                "and a prefix of letters, digits and _ . - /"
            )
        return str(_absolute(Path(artifacts)))

    @property
    def uses_s3(self) -> bool:
        return (self.artifacts or "").startswith("s3://")

    @property
    def artifact_folder(self) -> Path:
        """The folder of the artifact store. With S3 this is the default folder, which is then unused."""
        if self.artifacts and not self.uses_s3:
            return Path(self.artifacts)
        return self.home / "artifacts"

    @property
    def backup_folder(self) -> Path:
        """The folder in which the ledger is backed up before an upgrade."""
        return self.home / "backups"

    @property
    def withheld_variables(self) -> tuple[str, ...]:
        """The AWS_* environment variables to hide from trials, as they hold the artifact store's S3 keys."""
        if self.uses_s3 and self.s3_access_key in (None, self.aws_access_key):
            return ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        return ()

    def embedded(self) -> Self:
        """Return the settings for an embedded fleet.

        If NASQ_REDIS_URL is set and NASQ_ARTIFACTS is an S3 bucket, the default artifact folder is used
        instead of the bucket. The bucket belongs to the shared fleet at that URL, and may be down whenever
        that fleet is.
        """
        if self.uses_s3 and self.redis_url:
            return self.model_copy(update={"artifacts": None})
        return self

    def s3_access(self) -> S3Access | None:
        """Return the validated S3 location and credentials, or None if the artifact store is a folder."""
        url = _S3_URL.fullmatch(self.artifacts or "")
        if not url:
            return None
        key, secret, token = self.aws_access_key, self.aws_secret_key, self.aws_session_token
        if self.s3_access_key or self.s3_secret_key:
            key, secret, token = self.s3_access_key, self.s3_secret_key, None
        if not key or not secret:
            raise InputError(
                f"NASQ_ARTIFACTS is {url[0]}, which needs NASQ_S3_ACCESS_KEY and NASQ_S3_SECRET_KEY, "
                "or else AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        if not re.fullmatch(r"[!-~]+", key + (token or "")):
            raise InputError("the S3 access key or session token holds a space or a character outside ASCII")
        if not re.fullmatch(r"[\w-]*", self.aws_region or "", re.ASCII):
            raise InputError("AWS_REGION: expected a name such as eu-west-1")
        endpoint = _checked_endpoint(self.s3_endpoint or self.aws_endpoint)
        prefix = url[2].strip("/")
        return S3Access(url[1], prefix, endpoint, self.aws_region, key, secret, token, self._authority())

    def fleet_url(self, given: str | None = None) -> str:
        """Return `given` or else NASQ_REDIS_URL, with the authority to trust among its options.

        Raise InputError if there is no URL.
        """
        url = given or self.redis_url
        if url is None:
            raise InputError(
                "NASQ_REDIS_URL is not set; set it to your fleet's Redis, "
                "or use `nasq run` or nasq.local() to search on this machine"
            )
        url = url.strip()
        if not url.lower().startswith("rediss:") or "ssl_ca_data=" in url or not self.ca_certificate:
            return url
        separator = "&" if "?" in url else "?"
        return url + separator + urlencode({"ssl_ca_data": self._authority()})

    def _authority(self) -> str | None:
        """Return NASQ_CA_CERTIFICATE as PEM, or raise InputError if it is no certificate."""
        if self.ca_certificate is None:
            return None
        import ssl  # slow to import

        pem = self.ca_certificate
        try:
            if "-----BEGIN" not in pem:
                pem = ssl.DER_cert_to_PEM_cert(base64.b64decode(pem))
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
        except (ssl.SSLError, TypeError, ValueError):
            raise InputError(
                "NASQ_CA_CERTIFICATE is not a whole certificate, as PEM or as one line of Base64; "
                "copy .env again from the fleet's first machine"
            ) from None
        return pem


def _checked_endpoint(endpoint: str | None) -> str | None:
    if endpoint is None:
        return None
    try:
        plain = re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(/[\w./-]*)?", endpoint, re.ASCII)
        if plain and urlsplit(endpoint).port != 0:
            return endpoint.rstrip("/")
    except ValueError:
        pass
    raise InputError("NASQ_S3_ENDPOINT: expected http://HOST:PORT or https://HOST")


def _settings_in(variables: Mapping[str, str | None]) -> dict[str, str]:
    """Return the settings that these variables give, in any letter case. An empty one counts as unset."""
    given = {name.upper(): value for name, value in variables.items() if value}
    found: dict[str, str] = {}
    for setting in Settings.model_fields:
        for name in _AWS_VARIABLES.get(setting, [f"NASQ_{setting.upper()}"]):
            if name in given:
                found.setdefault(setting, given[name])
    return found


def read_dotenv() -> Mapping[str, str | None]:
    """Return the variables of `.env` in the current folder, if there is one."""
    if not os.path.lexists(".env"):
        return {}
    from dotenv import dotenv_values

    try:
        return dotenv_values(".env", encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f".env cannot be read as UTF-8 text: {error}") from None


def load_settings() -> Settings:
    """Read the settings from the environment and `.env`. Raise InputError for a bad value.

    This also makes a missing NASQ_HOME, so that it is private whichever part of nasq writes there first.
    """
    try:
        settings = Settings.model_validate(_settings_in(read_dotenv()) | _settings_in(os.environ))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"NASQ_{str(problem['loc'][0]).upper()}: {cause(problem)}") from None
    with suppress(OSError):  # a client can do without it, and whatever needs it names the cause
        settings.home.mkdir(mode=0o700, parents=True)
    return settings
