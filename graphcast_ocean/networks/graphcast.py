"""GraphCast: encode the grid on a mesh, pass messages there, and decode.

Inside, arrays are [node, batch, width]. A gather then moves whole batches, and whatever depends only on the
graph has a batch of one and is computed once for all samples. Points, nodes and chunks are those of the
device's own partition.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float

from graphcast_ocean.graph.graph import EdgeRows
from graphcast_ocean.networks.blocks import Block
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.networks.messages import collect_from_chunks, read_mesh, read_senders, spread_to_chunks, sum_rows
from graphcast_ocean.parallel.collectives import sum_to_parts, whole
from graphcast_ocean.parallel.remat import rematerialised

_NODE_FEATURES, _EDGE_FEATURES = 3, 4
# The arguments of a message block.
_EDGE, _SENDER, _RECEIVER = range(3)
# Keeping each layer's summed messages, which are few, spares the backward pass one whole sweep over the edges.
_INCOMING = "incoming"

EdgeTerms = Float[Array, "*chunk row slot 1 width"]
EdgeStates = Float[Array, "chunk row slot batch width"]


class Context(NamedTuple):
    """What depends only on the graph and the weights, and so serves a whole rollout."""

    geometry: Geometry
    nodes: Float[Array, "node 1 width"]
    encoder_receivers: Float[Array, "chunk row 1 width"]
    processor_edges: EdgeTerms
    encoder_terms: EdgeTerms | None
    decoder_terms: EdgeTerms | None


class Crossing(nnx.Module):
    """Messages between grid and mesh, in either direction."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.embed = Block([_EDGE_FEATURES], width, rngs=rngs)
        self.message = Block([width] * 3, width, rngs=rngs)
        self.update = Block([width] * 2, width, rngs=rngs)

    def edge_terms(self, edges: EdgeRows, dtype: Any) -> EdgeTerms:
        return self.message.project(_EDGE, self.embed(jnp.asarray(edges.features[:, :, None], dtype)))

    def row_sums(
        self,
        edges: EdgeRows,
        terms: EdgeTerms | None,
        senders: Float[Array, "sender batch width"],
        receivers: Float[Array, "row #batch width"],
    ) -> Float[Array, "row batch width"]:
        """The messages of one chunk, from senders and receivers that are already projected."""
        terms = self.edge_terms(edges, senders.dtype) if terms is None else terms
        return sum_rows(_messages(self.message, terms, senders, receivers, edges), edges)


class Layer(nnx.Module):
    """One round of messages on the mesh."""

    def __init__(self, width: int, rngs: nnx.Rngs) -> None:
        self.message = Block([width] * 3, width, rngs=rngs)
        self.update = Block([width] * 2, width, rngs=rngs)

    def __call__(
        self, nodes: Float[Array, "node batch width"], edges: EdgeStates, geometry: Geometry
    ) -> tuple[Float[Array, "node batch width"], EdgeStates]:
        def update_chunk(states: Array, rows: EdgeRows, senders: Array, receivers: Array) -> tuple[Array, Array]:
            messages = _messages(self.message, self.message.project(_EDGE, states), senders, receivers, rows)
            return states + messages, sum_rows(messages, rows)

        graph = geometry.graph
        senders = read_mesh(self.message.project(_SENDER, nodes), graph.processor_senders, graph.processor)
        receivers = spread_to_chunks(self.message.project(_RECEIVER, nodes), graph.processor_receivers, graph.processor)
        edges, rows = _stream(update_chunk, geometry, edges, graph.processor, senders, receivers)
        incoming = checkpoint_name(collect_from_chunks(rows, graph.processor_receivers), _INCOMING)
        return nodes + self.update(nodes, incoming), edges


class GraphCast(nnx.Module):
    gathers_itself = ("layers",)

    def __init__(self, inputs: int, outputs: int, width: int, layers: int, rngs: nnx.Rngs) -> None:
        self.embed_points = Block([inputs + _NODE_FEATURES], width, rngs=rngs)
        self.embed_nodes = Block([_NODE_FEATURES], width, rngs=rngs)
        self.encoder = Crossing(width, rngs)
        self.update_points = Block([width], width, rngs=rngs)
        self.embed_edges = Block([_EDGE_FEATURES], width, rngs=rngs)
        # One module whose weights have a leading axis of layers, so that a layer is compiled only once.
        self.layers = jax.vmap(lambda key: Layer(width, nnx.Rngs(key)))(jax.random.split(rngs.params(), layers))
        self.decoder = Crossing(width, rngs)
        self.output = Block([width], width, outputs, rngs=rngs)

    def prepare(self, geometry: Geometry) -> Context:
        graph, policy = geometry.graph, geometry.policy
        nodes = self.embed_nodes(jnp.asarray(graph.node_features[:, None], policy.precision))
        receivers = read_mesh(self.encoder.message.project(_RECEIVER, nodes), graph.encoder_receivers, graph.encoder)

        def kept_terms(crossing: Crossing, edges: EdgeRows) -> EdgeTerms | None:
            if not policy.keep_edge_terms:
                return None
            return _stream(lambda chunk: crossing.edge_terms(chunk, policy.precision), geometry, edges)

        return Context(
            geometry,
            nodes,
            receivers,
            _stream(self.embed_edges, geometry, graph.processor.features[..., None, :].astype(policy.precision)),
            kept_terms(self.encoder, graph.encoder),
            kept_terms(self.decoder, graph.decoder),
        )

    def __call__(
        self, x: Float[Array, "batch point inputs"], context: Context, noise: Array | None = None
    ) -> Float[Array, "batch point outputs"]:
        graph, (batch, point_count, _) = context.geometry.graph, x.shape
        position = jnp.broadcast_to(graph.point_features, (batch, point_count, _NODE_FEATURES))
        channels = jnp.concatenate([x, position], axis=-1).astype(context.nodes.dtype).swapaxes(0, 1)
        chunks, size = graph.decoder.is_edge.shape[:2]
        channels = jnp.pad(channels, ((0, chunks * size - point_count), (0, 0), (0, 0)))
        points, nodes = self._encode(channels.reshape(chunks, size, batch, -1), context)
        outputs = self._decode(points, self._process(nodes, context), context)
        return jax.lax.collapse(outputs, 0, 2)[:point_count].swapaxes(0, 1)

    def _encode(
        self, channels: Float[Array, "chunk point batch inputs"], context: Context
    ) -> tuple[Float[Array, "chunk point batch width"], Float[Array, "node batch width"]]:
        def encode_chunk(x: Array, edges: EdgeRows, terms: EdgeTerms | None, receivers: Array) -> tuple[Array, Array]:
            points = self.embed_points(x)
            senders = self.encoder.message.project(_SENDER, points)
            return points + self.update_points(points), self.encoder.row_sums(edges, terms, senders, receivers)

        graph = context.geometry.graph
        points, rows = _stream(
            encode_chunk,
            context.geometry,
            channels,
            graph.encoder,
            context.encoder_terms,
            context.encoder_receivers,
        )
        incoming = sum_to_parts(collect_from_chunks(rows, graph.encoder_receivers))
        return points, context.nodes + self.encoder.update(context.nodes, incoming)

    def _process(self, nodes: Float[Array, "node batch width"], context: Context) -> Float[Array, "node batch width"]:
        graph, policy = context.geometry.graph, context.geometry.policy
        edges = jnp.broadcast_to(context.processor_edges, (*graph.processor.is_edge.shape, *nodes.shape[1:]))

        def run_layer(state: tuple[Array, Array], layer: Layer) -> tuple[tuple[Array, Array], None]:
            return whole(layer)(*state, context.geometry), None

        def run_layers(state: tuple[Array, Array], layers: Layer) -> tuple[tuple[Array, Array], None]:
            return jax.lax.scan(rematerialised(run_layer, policy, _INCOMING, offload="layer_input"), state, layers)

        count = len(jax.tree.leaves(self.layers)[0])
        if (group := policy.layer_group(count)) == 1:
            return run_layers((nodes, edges), self.layers)[0][0]
        grouped = count - count % group
        groups = jax.tree.map(lambda w: w[:grouped].reshape(-1, group, *w.shape[1:]), self.layers)
        state = jax.lax.scan(rematerialised(run_layers, policy), (nodes, edges), groups)[0]
        if grouped < count:
            state = run_layers(state, jax.tree.map(lambda w: w[grouped:], self.layers))[0]
        return state[0]

    def _decode(
        self,
        points: Float[Array, "chunk point batch width"],
        nodes: Float[Array, "node batch width"],
        context: Context,
    ) -> Float[Array, "chunk point batch outputs"]:
        def decode_chunk(points: Array, edges: EdgeRows, terms: EdgeTerms | None, senders: Array) -> Array:
            incoming = self.decoder.row_sums(edges, terms, senders, self.decoder.message.project(_RECEIVER, points))
            return self.output(points + self.decoder.update(points, incoming))

        graph = context.geometry.graph
        copies = read_mesh(self.decoder.message.project(_SENDER, nodes), graph.decoder_senders, graph.decoder)
        return _stream(
            decode_chunk,
            context.geometry,
            points,
            graph.decoder,
            context.decoder_terms,
            copies,
            offload="encoded_points",
        )


def _messages(
    block: Block,
    edge_terms: Float[Array, "row slot #batch width"],
    senders: Float[Array, "sender batch width"],
    receivers: Float[Array, "row #batch width"],
    edges: EdgeRows,
) -> Float[Array, "row slot batch width"]:
    return block.finish(edge_terms + receivers[:, None] + read_senders(senders, edges))


def _stream(function: Callable[..., Any], geometry: Geometry, *chunked: Any, offload: str | None = None) -> Any:
    """Applies `function` to one chunk after another, so that only one chunk's edges exist at a time."""
    function = rematerialised(function, geometry.policy, offload=offload)
    return jax.lax.map(lambda chunk: function(*chunk), chunked)
