"""The `[network]` table."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from graphcast_ocean.settings import Settings


class NetworkSettings(Settings):
    kind: Literal["graphcast"] = "graphcast"
    width: Annotated[int, Field(ge=2)] | None = None
    layers: PositiveInt | None = None
