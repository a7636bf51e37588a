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

from graphcast_ocean.graph.graph import EdgeRows, Graph
from graphcast_ocean.networks.blocks import EDGE_FEATURES, NODE_FEATURES, Block, Noise
from graphcast_ocean.networks.interface import Geometry
from graphcast_ocean.networks.lean import LeanMessage
from graphcast_ocean.networks.messages import collect_from_chunks, read_mesh, read_senders, spread_to_chunks, sum_rows
from graphcast_ocean.parallel.collectives import sum_to_parts, whole
from graphcast_ocean.parallel.policy import Policy
from graphcast_ocean.parallel.remat import rematerialised

# The arguments of a message block.
_EDGE, _SENDER, _RECEIVER = range(3)
# Keeping each layer's summed messages, which are few, spares the backward pass one whole sweep over the edges.
_INCOMING = "incoming"

EdgeTerms = Float[Array, "*chunk row slot 1 width"]
EdgeStates = Float[Array, "chunk row slot batch width"]
_State = tuple[Array, EdgeStates | None]


class Context(NamedTuple):
    """What depends only on the graph and the weights, and so serves a whole rollout."""

    geometry: Geometry
    nodes: Float[Array, "node 1 width"]
    encoder_receivers: Float[Array, "chunk row 1 width"]
    processor_edges: EdgeTerms
    encoder_terms: EdgeTerms | None
    decoder_terms: EdgeTerms | None

    @property
    def graph(self) -> Graph:
        assert self.geometry.graph is not None
        return self.geometry.graph

    @property
    def policy(self) -> Policy:
        return self.geometry.policy


class Crossing(nnx.Module):
    """Messages between grid and mesh, in either direction."""

    def __init__(self, width: int, is_lean: bool, noise: int, rngs: nnx.Rngs) -> None:
        self.embed = Block([EDGE_FEATURES], width, rngs=rngs)
        self.message = _message_block(width, is_lean, rngs)
        self.update = Block([width] * 2, width, noise=noise, rngs=rngs)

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

    def __init__(self, width: int, is_lean: bool, noise: int, rngs: nnx.Rngs) -> None:
        self.message = _message_block(width, is_lean, rngs)
        self.update = Block([width] * 2, width, noise=noise, rngs=rngs)

    def __call__(
        self, nodes: Float[Array, "node batch width"], states: EdgeStates | None, context: Context, noise: Noise
    ) -> tuple[Float[Array, "node batch width"], EdgeStates | None]:
        """Without `states`, every layer reads the edges' embeddings and leaves them as they are."""

        def update_chunk(edges: Array, rows: EdgeRows, senders: Array, receivers: Array) -> tuple[Array | None, Array]:
            messages = _messages(self.message, self.message.project(_EDGE, edges), senders, receivers, rows)
            return None if states is None else edges + messages, sum_rows(messages, rows)

        graph, edges = context.graph, context.processor_edges if states is None else states
        senders = read_mesh(self.message.project(_SENDER, nodes), graph.processor_senders, graph.processor)
        receivers = spread_to_chunks(self.message.project(_RECEIVER, nodes), graph.processor_receivers, graph.processor)
        edges, rows = _stream(update_chunk, context.policy, edges, graph.processor, senders, receivers)
        incoming = checkpoint_name(collect_from_chunks(rows, graph.processor_receivers), _INCOMING)
        return nodes + self.update(nodes, incoming, noise=noise), edges


class GraphCast(nnx.Module):
    gathers_itself = ("layers",)
    is_lean = False

    def __init__(self, inputs: int, outputs: int, width: int, layers: int, noise: int = 0, *, rngs: nnx.Rngs) -> None:
        shape = width, self.is_lean, noise
        self.embed_points = Block([inputs + NODE_FEATURES], width, noise=noise, rngs=rngs)
        self.embed_nodes = Block([NODE_FEATURES], width, rngs=rngs)
        self.encoder = Crossing(*shape, rngs)
        self.update_points = Block([width], width, rngs=rngs)
        self.embed_edges = Block([EDGE_FEATURES], width, rngs=rngs)
        # One module whose weights have a leading axis of layers, so that a layer is compiled only once.
        self.layers = jax.vmap(lambda key: Layer(*shape, nnx.Rngs(key)))(jax.random.split(rngs.params(), layers))
        self.decoder = Crossing(*shape, rngs)
        self.output = Block([width], width, outputs, rngs=rngs)

    def prepare(self, geometry: Geometry) -> Context:
        graph, policy = geometry.graph, geometry.policy
        assert graph is not None
        nodes = self.embed_nodes(jnp.asarray(graph.node_features[:, None], policy.precision))
        receivers = read_mesh(self.encoder.message.project(_RECEIVER, nodes), graph.encoder_receivers, graph.encoder)

        def kept_terms(crossing: Crossing, edges: EdgeRows) -> EdgeTerms | None:
            if not policy.keep_edge_terms:
                return None
            return _stream(lambda chunk: crossing.edge_terms(chunk, policy.precision), policy, edges)

        return Context(
            geometry,
            nodes,
            receivers,
            _stream(self.embed_edges, policy, graph.processor.features[..., None, :].astype(policy.precision)),
            kept_terms(self.encoder, graph.encoder),
            kept_terms(self.decoder, graph.decoder),
        )

    def __call__(
        self, x: Float[Array, "batch point inputs"], context: Context, noise: Noise = None
    ) -> Float[Array, "batch point outputs"]:
        graph, (batch, point_count, _) = context.graph, x.shape
        position = jnp.broadcast_to(graph.point_features, (batch, point_count, NODE_FEATURES))
        channels = jnp.concatenate([x, position], axis=-1).astype(context.nodes.dtype).swapaxes(0, 1)
        chunks, size = graph.decoder.is_edge.shape[:2]
        channels = jnp.pad(channels, ((0, chunks * size - point_count), (0, 0), (0, 0)))
        points, nodes = self._encode(channels.reshape(chunks, size, batch, -1), context, noise)
        points = points if context.geometry.skips else jnp.zeros_like(points)
        outputs = self._decode(points, self._process(nodes, context, noise), context, noise)
        return jax.lax.collapse(outputs, 0, 2)[:point_count].swapaxes(0, 1)

    def _encode(
        self, channels: Float[Array, "chunk point batch inputs"], context: Context, noise: Noise
    ) -> tuple[Float[Array, "chunk point batch width"], Float[Array, "node batch width"]]:
        def encode_chunk(x: Array, edges: EdgeRows, terms: EdgeTerms | None, receivers: Array) -> tuple[Array, Array]:
            points = self.embed_points(x, noise=noise)
            senders = self.encoder.message.project(_SENDER, points)
            return points + self.update_points(points), self.encoder.row_sums(edges, terms, senders, receivers)

        graph = context.graph
        points, rows = _stream(
            encode_chunk,
            context.policy,
            channels,
            graph.encoder,
            context.encoder_terms,
            context.encoder_receivers,
        )
        incoming = sum_to_parts(collect_from_chunks(rows, graph.encoder_receivers))
        return points, context.nodes + self.encoder.update(context.nodes, incoming, noise=noise)

    def _process(
        self, nodes: Float[Array, "node batch width"], context: Context, noise: Noise
    ) -> Float[Array, "node batch width"]:
        policy = context.policy
        # A zero that waits for the encoder. XLA would make a plain copy first, and hold it through the encoder's peak.
        nothing = 0 * jax.lax.stop_gradient(nodes[0])
        edges = None if self.is_lean else context.processor_edges + nothing

        def run_layer(state: _State, layer: Layer) -> tuple[_State, None]:
            return whole(layer)(*state, context, noise), None

        def run_layers(state: _State, layers: Layer) -> tuple[_State, None]:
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
        noise: Noise,
    ) -> Float[Array, "chunk point batch outputs"]:
        def decode_chunk(points: Array, edges: EdgeRows, terms: EdgeTerms | None, senders: Array) -> Array:
            incoming = self.decoder.row_sums(edges, terms, senders, self.decoder.message.project(_RECEIVER, points))
            return self.output(points + self.decoder.update(points, incoming, noise=noise))

        graph = context.graph
        copies = read_mesh(self.decoder.message.project(_SENDER, nodes), graph.decoder_senders, graph.decoder)
        return _stream(
            decode_chunk,
            context.policy,
            points,
            graph.decoder,
            context.decoder_terms,
            copies,
            offload="encoded_points",
        )


class LeanGraphCast(GraphCast):
    is_lean = True


def _message_block(width: int, is_lean: bool, rngs: nnx.Rngs) -> Block | LeanMessage:
    return LeanMessage(width, rngs) if is_lean else Block([width] * 3, width, rngs=rngs)


def _messages(
    block: Block | LeanMessage,
    edge_terms: Float[Array, "row slot #batch width"],
    senders: Float[Array, "sender batch width"],
    receivers: Float[Array, "row #batch width"],
    edges: EdgeRows,
) -> Float[Array, "row slot batch width"]:
    return block.finish(edge_terms + receivers[:, None] + read_senders(senders, edges))


def _stream(function: Callable[..., Any], policy: Policy, *chunked: Any, offload: str | None = None) -> Any:
    """Applies `function` to one chunk after another, so that only one chunk's edges exist at a time."""
    function = rematerialised(function, policy, offload=offload)
    return jax.lax.map(lambda chunk: function(*chunk), chunked)
