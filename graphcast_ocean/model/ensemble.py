"""What makes the members of an ensemble differ."""

from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Float, Int, UInt32
from pydantic import Field, PositiveFloat

from graphcast_ocean.errors import UserError
from graphcast_ocean.model.layouts import Layout
from graphcast_ocean.settings import Settings


class Ensemble(Settings):
    """A member follows from the seed, its start and its number, whatever else is forecast beside it."""

    members: Annotated[int, Field(ge=1, le=10_000)]
    seed: Annotated[int, Field(ge=0)] = 0
    perturbation: Literal["gaussian", "perlin"] | None = None
    perturbation_scale: PositiveFloat = 0.5
    """In units of each variable's typical change in one step."""

    @classmethod
    def requested(cls, members: int | None, noise: int, **given: Any) -> Self | None:
        """`noise` is the size of the network's random vector. Without one, the members need perturbed states."""
        given = {key: value for key, value in given.items() if value is not None}
        if members is None:
            if given:
                raise UserError(f"{next(iter(given))} applies to an ensemble. Say how many members (--members).")
            return None
        perturbs = not noise or "perturbation_scale" in given
        return cls.parse({"members": members, "perturbation": "perlin" if perturbs else None} | given)

    def seeds(
        self, starts: Int[np.ndarray, "batch"], members: Int[np.ndarray, "batch"]
    ) -> UInt32[np.ndarray, "batch 2"]:
        return np.array([sequence.generate_state(2) for sequence in self._sequences(starts, members, 0)])

    def noise(
        self, starts: Int[np.ndarray, "batch"], members: Int[np.ndarray, "batch"], lead: int, size: int
    ) -> Float[np.ndarray, "batch size"]:
        draws = map(np.random.default_rng, self._sequences(starts, members, lead))
        return np.array([draw.standard_normal(size, np.float32) for draw in draws])

    def _sequences(self, starts: np.ndarray, members: np.ndarray, lead: int) -> list[np.random.SeedSequence]:
        pairs = zip(starts.tolist(), members.tolist(), strict=True)
        return [np.random.SeedSequence(self.seed, spawn_key=(member, lead, start % 2**64)) for start, member in pairs]

    def widened(self, layout: Layout, dim: str) -> Layout:
        """With the members along `dim`, after the start and the lead."""
        frame = layout.frame.assign_coords({dim: (dim, np.arange(self.members), {"standard_name": "realization"})})
        outputs = {name: replace(output, dims=(dim, *output.dims)) for name, output in layout.outputs.items()}
        return replace(layout, frame=frame, outputs=outputs, member_dim=dim)

    def attributes(self) -> dict[str, Any]:
        perturbation = f"{self.perturbation}, scale {self.perturbation_scale:g}" if self.perturbation else "none"
        return {"ensemble_seed": str(self.seed), "ensemble_perturbation": perturbation}
