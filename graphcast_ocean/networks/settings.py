"""The `[network]` table."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from graphcast_ocean.geometry.grid import Points
from graphcast_ocean.plugins import built_in_or_foreign, is_foreign
from graphcast_ocean.settings import Settings

_OF_UNETS = ("width", "blocks", "padding", "circular")
_APPLICABLE = {
    "graphcast": ("width", "layers"),
    "lean": ("width", "layers"),
    "unet": _OF_UNETS,
    "graph_unet": (*_OF_UNETS, "resolution"),
}
_NOISE_SIZE = 16


class NetworkSettings(Settings):
    kind: Annotated[str, built_in_or_foreign(list(_APPLICABLE))] = "lean"
    """`lean`, `graphcast` (DeepMind's function), `unet`, `graph_unet`, or the import path of your own module."""
    width: Annotated[int, Field(ge=2)] | None = None
    """Of the hidden layers, or a UNet's first. Default: 48 on a CPU; on an accelerator 128, or 512 above 30,000 points.
    For a UNet 16 and 64."""
    layers: PositiveInt | None = None
    """Rounds of messages on the mesh. Default: 4 on a CPU; on an accelerator 8, or 16 above 30,000 points."""
    blocks: Annotated[int, Field(ge=1, le=6)] | None = None
    """The times that a UNet halves its grid and doubles its width. Default: 4."""
    padding: Literal["zero", "reflect"] | None = None
    """What a UNet sees beyond the first and last latitude. Default: `zero`."""
    circular: bool | None = None
    """Whether a UNet wraps around in longitude on a grid that does. Default: `true`."""
    resolution: PositiveFloat | None = None
    """Degrees, of the grid inside a Graph UNet. Default: the training data's."""
    noise: Annotated[int, Field(ge=0, le=1024)] | None = None
    """The size of the random vector that conditions the normalisation layers. Default: 16 with the loss `crps`, else
    0."""
    options: dict[str, JsonValue] = {}  # noqa: RUF012
    """Keyword arguments for your own module."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        applicable = {"kind", "noise", *_APPLICABLE.get(self.kind, ("width", "layers", "options"))}
        # With `training.init` the kind is the parent's, so the others cannot be judged without it.
        for key, value in self if "kind" in self.model_fields_set else ():
            if key not in applicable and value not in (None, {}):
                raise ValueError(f'{key} does not apply to kind = "{self.kind}"')
        return self

    @property
    def has_mesh(self) -> bool:
        return self.kind not in ("unet", "graph_unet")

    @property
    def is_partitionable(self) -> bool:
        return self.has_mesh and not is_foreign(self.kind)

    def resolved(self, points: Points, accelerated: bool, is_ensemble: bool) -> Self:
        width, layers = (48, 4) if not accelerated else (512, 16) if len(points) > 30_000 else (128, 8)
        defaults = {
            "width": width if self.has_mesh else 64 if accelerated else 16,
            "layers": layers,
            "blocks": 4,
            "padding": "zero",
            "circular": True,
            "resolution": points.grid.spacing,
        }
        own = {key: defaults[key] for key in _APPLICABLE.get(self.kind, ())}
        return self.parse(self.with_defaults(**own).with_noise(is_ensemble).model_dump())

    def with_noise(self, is_ensemble: bool) -> Self:
        return self.with_defaults(noise=_NOISE_SIZE if is_ensemble else 0)

    def arguments(self) -> dict[str, Any]:
        """Of the module's constructor, besides `inputs`, `outputs` and `rngs`."""
        given = self.model_dump(exclude={"kind", "resolution", "options"}, exclude_none=True)
        return {key: value for key, value in given.items() if key != "noise" or value} | self.options

    def __str__(self) -> str:
        return ", ".join([self.kind, *(f"{key} {value}" for key, value in self.arguments().items())])
