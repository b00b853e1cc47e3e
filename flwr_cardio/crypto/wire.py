"""Strictly checked JSON, for everything that one party reads from another."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError

from flwr_cardio.errors import ProtocolError


class WireModel(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        strict=True,
        allow_inf_nan=False,
        ser_json_inf_nan="constants",
        hide_input_in_errors=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            raise ProtocolError(f"A message ({cls.__name__}) is malformed, or from another version.") from error
