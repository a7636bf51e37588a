"""Rematerialisation: what the backward pass finds kept, and where, and what it computes again."""

from collections.abc import Callable
from typing import Any

import jax
from jax.ad_checkpoint import checkpoint_name

from graphcast_ocean.parallel.policy import Policy

PRODUCT = "product"
"""Names the results of matrix products, which are the values most worth keeping."""


def rematerialised(
    function: Callable[..., Any], policy: Policy, *kept: str, offload: str | None = None, in_scan: bool = True
) -> Callable[..., Any]:
    """The backward pass has its arguments and the values named in `kept`.

    `offload` names a first argument that is large and not needed for a long time, so that it may wait on the host.
    The name must be its own: an outer function also keeps whatever bears one of its names further in.
    """
    if policy.name == "keep" and not in_scan:
        return function
    kept = (*kept, PRODUCT) if policy.name == "keep" else kept
    if not offload or policy.name != "offload":
        # A scan around it already stops XLA from merging the recomputation with the forward pass.
        names = jax.checkpoint_policies.save_only_these_names(*kept)
        return jax.checkpoint(function, policy=names, prevent_cse=not in_scan)

    def named(first: Any, *others: Any) -> Any:
        return function(jax.tree.map(lambda array: checkpoint_name(array, offload), first), *others)

    to_host = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[],
        names_which_can_be_offloaded=[offload, *kept],
        offload_src="device",
        offload_dst="pinned_host",
    )
    return jax.checkpoint(named, policy=to_host, prevent_cse=False)
