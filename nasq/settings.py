"""Settings: `NASQ_*` variables, also read from `.env` in the current folder."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from nasq.errors import InputError
from nasq.spec.problems import cause

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="NASQ_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
    )

    redis_url: str | None = Field(default=None, repr=False)
    home: Folder = Path("~/.nasq")
    artifacts: Folder | None = None
    lease_seconds: float = Field(default=30, ge=1, le=3600)
    """How long a silent worker keeps its trials."""
    flower_auth: str | None = Field(default=None, repr=False)
    """`user:password` for Flower's pages."""

    @field_validator("artifacts", mode="before")
    @classmethod
    def _folder_only(cls, artifacts: object) -> object:
        if isinstance(artifacts, str) and re.match(r"\w+://", artifacts):
            raise ValueError("this version keeps files in a folder; give its path")
        return artifacts

    @property
    def artifact_folder(self) -> Path:
        return self.artifacts or self.home / "artifacts"

    def fleet_url(self) -> str:
        if self.redis_url is None:
            raise InputError(
                "NASQ_REDIS_URL is not set; set it to your fleet's Redis, "
                "or use `nasq run` or nasq.local() to search on this machine"
            )
        return self.redis_url


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"NASQ_{str(problem['loc'][0]).upper()}: {cause(problem)}") from None
    except (OSError, UnicodeError) as error:
        raise InputError(f".env cannot be read as UTF-8 text: {error}") from None
