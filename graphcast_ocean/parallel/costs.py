"""What a step costs, read from its program without running it."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn


def product_flops(program: Jaxpr) -> int:
    """Of the products and convolutions on all devices, recomputed ones too. XLA counts a loop's body only once."""
    total = 0
    for equation in program.eqns:
        if equation.primitive.name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            left, result = _shape(equation.invars[0]), _shape(equation.outvars[0])
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in summed)
        elif equation.primitive.name == "conv_general_dilated":
            kernel, outputs = _shape(equation.invars[1]), equation.params["dimension_numbers"].rhs_spec[0]
            total += 2 * math.prod(_shape(equation.outvars[0])) * math.prod(kernel) // kernel[outputs]
        repeats = equation.params["length"] if equation.primitive.name == "scan" else 1
        devices = equation.params["mesh"].size if equation.primitive.name == "shard_map" else 1
        total += repeats * devices * sum(map(product_flops, _bodies(equation)))
    return total


def offloaded_bytes(program: Jaxpr) -> int:
    """The most that one device has in host memory at once."""
    stored = inner = 0
    for equation in program.eqns:
        results: list[Any] = [variable.aval for variable in equation.outvars]
        own = sum(
            r.size * r.dtype.itemsize for r in results if getattr(r, "memory_space", None) == jax.memory.Space.Host
        )
        stored += own
        inner = max(inner, 0 if own else sum(map(offloaded_bytes, _bodies(equation))))
    return stored + inner


def compiled_bytes(compiled: jax.stages.Compiled) -> tuple[int, int]:
    """On one device: temporaries, and arguments with results."""
    sizes: Any = compiled.memory_analysis()
    return (
        sizes.temp_size_in_bytes,
        sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes,
    )


def _shape(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape


def _bodies(equation: JaxprEqn) -> Iterator[Jaxpr]:
    for value in equation.params.values():
        if isinstance(body := getattr(value, "jaxpr", value), Jaxpr):
            yield body
