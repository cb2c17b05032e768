"""Small JSON files that describe stored data and carry the version of its format."""

from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nextstop.data.io.storage import Location
from nextstop.errors import InputError


class ForeignFileError(InputError):
    """A file is missing, or is not the document that its name suggests."""


class _Versioned(BaseModel):
    format_version: int


class Document(BaseModel):
    """A JSON file. A subclass gives `format_version` a default: the version that it writes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int

    describes: ClassVar[str]
    """What the file is, for messages: "a saved model"."""

    def write(self, location: Location) -> None:
        location.write_bytes(self.model_dump_json(indent=2).encode() + b"\n")

    @classmethod
    def latest_version(cls) -> int:
        return int(cls.model_fields["format_version"].default)

    @classmethod
    def version_at(cls, location: Location) -> int:
        """The version of the document there, or of the one that would be written if none is."""
        return cls.read(location).format_version if location.is_file() else cls.latest_version()

    @classmethod
    def read(cls, location: Location) -> Self:
        if not location.is_file():
            raise ForeignFileError(f"{location} is missing, so this is not {cls.describes}.")
        text = location.read_bytes()
        try:
            found = _Versioned.model_validate_json(text).format_version
            if found > (known := cls.latest_version()):
                raise InputError(
                    f"{location} has format version {found}, and this release reads up to "
                    f"{known}. Upgrade nextstop."
                )
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise ForeignFileError(
                f"{location} does not describe {cls.describes}: {error.errors()[0]['msg']}."
            ) from error
