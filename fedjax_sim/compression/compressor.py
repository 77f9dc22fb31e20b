"""What a compressor is, and how a tree of arrays goes through one."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

from fedjax_sim._errors import InputError
from fedjax_sim._options import check_value
from fedjax_sim.algorithms.local_rule import Tree
from fedjax_sim.compression.messages import Message, bits_in

Feedback = Literal["auto", "ef", "ef21", "none"]
Encoded = tuple[Message, Callable[[Message], jax.Array]]


class Transmitted(NamedTuple):
    """Attributes: a message for each block, the tree that is `received`, and what both ends now `remember`."""

    messages: list[Message]
    received: Tree
    remember: list[Any]


@dataclass(frozen=True)
class Compressor:
    """A compressor with its settings. A plain function stands for `Compressor(function)`.

    Attributes:
        function: `(x, key) -> (message, decode)`, written with `jax.numpy`. The message is any tree of arrays, and
            `decode(message)` is shaped like x. It may use the key and x's shape, which both ends know.
        per_array: x is each array of the model in turn, and not all of them as one vector.
        feedback: "ef" adds what was lost to the client's next update, and "ef21" sends changes to a running estimate.
            "auto" is "ef" for a biased compressor, and otherwise "none".
        biased: whether the mean of what is decoded is far from x.
        scales: the keys of the message to which the result is proportional, for feedback to shrink it by. None are
            needed if the error is always smaller than x. If they are not stated, a factor is sent as well.
        remembers: a key of the message. `function` then gets that array of the last message as a third argument: None
            while its shape is worked out, and zeros on the first turn.
    """

    function: Callable[..., Encoded]
    _: KW_ONLY
    per_array: bool = False
    feedback: Feedback = "auto"
    biased: bool = False
    scales: tuple[str, ...] | None = None
    remembers: str | None = None

    def __post_init__(self) -> None:
        check_value(Feedback, self.feedback, "a compressor's feedback")
        check_value(bool, self.per_array, "a compressor's per_array", strict=True)

    def __call__(self, x: Tree, key: jax.Array) -> Tree:
        """What arrives of an array, or of a tree of them, on a first turn and without feedback."""
        return self.transmit(x, key, self.first_memory(x), shrink=False).received

    def first_memory(self, like: Tree) -> list[Any]:
        """What both ends remember of each block before the first message."""

        def remembered(tree: Tree) -> list[Any]:
            blocks, _ = self._blocks(tree)
            return [self.remembers and self._encode(x, jax.random.key(0), None)[0].get(self.remembers) for x in blocks]

        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(remembered, like))

    def transmit(self, tree: Tree, key: jax.Array, memory: list[Any], shrink: bool) -> Transmitted:
        """With `shrink`, each block is multiplied by ⟨Q(x), x⟩ / ‖Q(x)‖², so that its error is smaller than x."""
        (blocks, rebuild), messages, decoded, remember = self._blocks(tree), [], [], []
        for number, (x, last) in enumerate(zip(blocks, memory, strict=True)):
            message, decode = self._encode(x, jax.random.fold_in(key, number), last)
            remember.append(self.remembers and message.get(self.remembers))
            if shrink and self.scales != ():
                message, decode = self._shrunk(x, message, decode)
            messages.append(message)
            decoded.append(decode(message))
        return Transmitted(messages, rebuild(decoded), remember)

    def bits(self, like: Tree, shrink: bool) -> int:
        """The size of one message for a tree with these shapes. It refuses a function that does not keep the rules."""
        memory, key = self.first_memory(like), jax.random.key(0)
        try:
            blocks = jax.eval_shape(lambda tree: self._blocks(tree)[0], like)
            for x, last in {x.shape: (x, last) for x, last in zip(blocks, memory, strict=True)}.values():
                self._require_blind_decoder(x, last)
            return bits_in(jax.eval_shape(lambda tree: self.transmit(tree, key, memory, shrink).messages, like))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise InputError(
                "a compressor is compiled, so it must use jax.numpy, and its message's shapes cannot depend on the "
                f"values: {str(error).strip().splitlines()[0]}"
            ) from error

    def _blocks(self, tree: Tree) -> tuple[list[jax.Array], Callable[[list[jax.Array]], Tree]]:
        tree = optax.tree.cast(jax.tree.map(jnp.asarray, tree), jnp.float32)
        if self.per_array:
            leaves, structure = jax.tree.flatten(tree)
            return leaves, lambda blocks: jax.tree.unflatten(structure, blocks)
        vector, unravel = ravel_pytree(tree)
        return [vector], lambda blocks: unravel(blocks[0])

    def _encode(self, x: jax.Array, key: jax.Array, last: Any) -> Encoded:
        result = self.function(x, key, last) if self.remembers else self.function(x, key)
        if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
            raise InputError(
                "a compressor must return (message, decode): the arrays that are sent, and the function that turns "
                "them back into x. Its bytes are counted from that message"
            )

        def decode(message: Message) -> jax.Array:
            decoded = jnp.asarray(result[1](message), jnp.float32)
            if decoded.shape != x.shape:
                raise InputError(f"a compressor's decode returned shape {decoded.shape} for an x of shape {x.shape}")
            return decoded

        # Without the barrier, XLA may skip a cast to a narrow type and back.
        return jax.lax.optimization_barrier(jax.tree.map(jnp.asarray, result[0])), decode

    def _shrunk(self, x: jax.Array, message: Message, decode: Callable[[Message], jax.Array]) -> Encoded:
        decoded = decode(message)
        factor = ratio(jnp.vdot(decoded, x), jnp.vdot(decoded, decoded))
        if self.scales is None:
            return (message, factor), lambda both: both[1] * decode(both[0])
        return message | {name: factor * message[name] for name in self.scales}, decode

    def _require_blind_decoder(self, like: jax.ShapeDtypeStruct, last: Any) -> None:
        """A decoder that reads x would get values across that no byte is counted for."""
        key = jax.random.key(0)
        sent = jax.eval_shape(lambda x: self._encode(x, key, last)[0], like)
        program = jax.make_jaxpr(lambda x, message: self._encode(x, key, last)[1](message))(like, sent).jaxpr
        from_x = {id(program.invars[0])}
        for equation in program.eqns:
            if not from_x.isdisjoint(map(id, equation.invars)):
                from_x.update(map(id, equation.outvars))
        if id(program.outvars[0]) in from_x:
            raise InputError(
                "a compressor's decode uses something that was computed from x and that it did not take from its "
                "argument. Put that into the message, so that its bytes are counted"
            )


def ratio(above: jax.Array, below: jax.Array) -> jax.Array:
    """above / below, and 0 where below is 0."""
    return jnp.where(below == 0, 0, above / jnp.where(below == 0, 1, below))
