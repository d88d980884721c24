"""Decide which versions of a job's packages and images a machine must install, so that all machines agree.

A pin is a version, or `@` and a git commit. It holds no address, and so no password.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

Pins = dict[str, str]
"""By a package's name, its pin."""
JobPins = dict[str, dict[str, Pins]]
"""What a job's machines have installed, by the digest of the requirements and then by stage.

Under `images`, it has the fields of an `ImagePin` for each `image`.
"""
_IMAGES = "images"


@dataclass(frozen=True)
class ImagePin:
    """The image that a job's `image` named when the first machine got it. At least one field is set."""

    digest: str | None = None
    """Its name in a registry, as `registry/repository@sha256:...`."""
    id: str | None = None
    """The `sha256:...` by which a machine knows its own copy."""


@dataclass(frozen=True)
class AgreedPins:
    """What other machines have settled for one stage of a job."""

    pins: Pins | None = None
    """The stage's own pins, or None before any machine has built its environment."""
    commits: Pins = field(default_factory=dict)
    """The commits that must be installed. All stages with the same requirements have the same ones."""
    required: Pins = field(default_factory=dict)
    """The releases that must be installed. A machine may take its own build of one, such as 2.13.0+cu126."""
    preferred: Pins = field(default_factory=dict)
    """The versions to install where possible. A stage on other hardware may need others."""


def agreement(job: JobPins, digest: str, stage: str) -> AgreedPins:
    """Return what binds a machine that builds a stage's environment from requirements with this digest."""
    by_stage = job.get(digest, {})
    own = by_stage.get(stage, {})
    known = {name: pin for each in sorted(by_stage) for name, pin in by_stage[each].items()} | own
    return AgreedPins(
        pins=by_stage.get(stage),
        commits={name: pin.removeprefix("@") for name, pin in known.items() if pin.startswith("@")},
        required={name: pin.partition("+")[0] for name, pin in versions(own).items()},
        preferred=versions(known),
    )


def versions(pins: Mapping[str, str]) -> Pins:
    """Return the pins that are no commits."""
    return {name: pin for name, pin in pins.items() if not pin.startswith("@")}


def with_pins(job: JobPins, digest: str, stage: str, installed: Pins) -> JobPins:
    """Return a job's pins after a machine has installed these. It adds only packages that are new."""
    by_stage = job.get(digest, {})
    return job | {digest: by_stage | {stage: installed | by_stage.get(stage, {})}}


def image_pin(job: JobPins, image: str) -> ImagePin | None:
    """Return the image that all of a job's machines must run, or None before any has prepared it."""
    fields = job.get(_IMAGES, {}).get(image)
    return ImagePin(**fields) if fields else None


def with_image(job: JobPins, image: str, pin: ImagePin) -> JobPins:
    """Return a job's pins after a machine has prepared an image. An earlier pin stays."""
    fields = {name: value for name, value in asdict(pin).items() if value}
    return job | {_IMAGES: {image: fields} | job.get(_IMAGES, {})}


def image_digest(job: JobPins, image: str | None) -> str | None:
    """Return the digest that a job has recorded for a stage's `image`, or the id of one from no registry."""
    pin = image_pin(job, image or "")
    if not pin:
        return None
    return pin.digest or pin.id
