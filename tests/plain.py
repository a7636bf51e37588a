"""GraphCast as it is usually written, with joined inputs and scattered sums. The oracle for the fast network."""

import jax
import jax.numpy as jnp


def plain_graphcast(weights, x, edges, point_features, node_features):
    """From x[point, inputs] to [point, outputs], for one sample."""

    def block(name, *arguments, layer=...):
        own = {
            key.removeprefix(f"{name}."): w[layer].astype(x.dtype)
            for key, w in weights.items()
            if key.startswith(f"{name}.")
        }
        first = jnp.concatenate([own[f"first.{index}"] for index in range(len(arguments))])
        hidden = jax.nn.swish(jnp.concatenate(arguments, axis=-1).astype(x.dtype) @ first + own["first_bias"])
        y = hidden @ own["second"] + own["second_bias"]
        if "scale" not in own:
            return y
        return (y - y.mean(-1, keepdims=True)) / jnp.sqrt(y.var(-1, keepdims=True) + 1e-5) * own["scale"] + own[
            "offset"
        ]

    def exchange(stage, states, links, sending, receiving, layer=...):
        ends = sending[links.senders], receiving[links.receivers]
        if is_lean := f"{stage}.message.gain" in weights:
            gain, first, second = (weights[f"{stage}.message.{key}"][layer] for key in ("gain", "first.0", "first.1"))
            messages = jax.nn.swish(gain * states + ends[0] @ first + ends[1] @ second)
        else:
            messages = block(f"{stage}.message", states, *ends, layer=layer)
        incoming = jax.ops.segment_sum(messages, links.receivers, len(receiving))
        return receiving + block(
            f"{stage}.update", receiving, incoming, layer=layer
        ), states if is_lean else states + messages

    points = block("embed_points", jnp.concatenate([x, point_features], axis=-1))
    nodes = block("embed_nodes", node_features)
    nodes, _ = exchange("encoder", block("encoder.embed", edges.encoder.features), edges.encoder, points, nodes)
    points = points + block("update_points", points)
    states = block("embed_edges", edges.processor.features)
    for layer in range(len(weights["layers.update.second"])):
        nodes, states = exchange("layers", states, edges.processor, nodes, nodes, layer)
    points, _ = exchange("decoder", block("decoder.embed", edges.decoder.features), edges.decoder, nodes, points)
    return block("output", points)
