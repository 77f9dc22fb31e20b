"""Networks from sequences of tokens (B, T), or of measurements (B, T, features), to outputs (B, classes)."""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from fedjax_sim._errors import InputError
from fedjax_sim._options import BelowOne, Count
from fedjax_sim.models._blocks import BuiltIn, Head


class _OfSequences(BuiltIn):
    classes: Count = 10
    vocabulary: Count | None = None
    dropout: BelowOne = 0.0
    head: Head = False

    @nn.nowrap
    def vectors(self, x: jax.Array, width: int) -> jax.Array:
        """(B, T, d): each token's embedding of this width, or all the measurements of each step."""
        tokens = jnp.issubdtype(x.dtype, jnp.integer)
        if tokens and x.ndim == 2:
            return nn.Embed(self.vocabulary or self.classes, width, name="embedding")(x)
        if not tokens and x.ndim > 2:
            return x.reshape(*x.shape[:2], -1)
        raise InputError(
            f"{type(self).__name__} takes rows of integer tokens shaped (steps,), or of floats shaped "
            f"(steps, features), but a row is {x.dtype} with shape {x.shape[1:]}"
        )

    @nn.nowrap
    def dropped(self, x: jax.Array, train: bool) -> jax.Array:
        return nn.Dropout(self.dropout, deterministic=not train)(x)


class LSTM(_OfSequences):
    """Two LSTM layers of 256, read at the last step, as for Shakespeare (McMahan et al. 2017).

    Attributes:
        vocabulary: the number of different tokens; by default that of the classes, as in next-token prediction.
        embedding: the width of a token's vector.
        hidden: the width of each layer.
        dropout: the share of each layer's outputs dropped in training.
        head: MOON's projection head: its width, or true for 256.
    """

    embedding: Count = 8
    hidden: Annotated[tuple[Count, ...], Field(min_length=1)] = (256, 256)

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = self.vectors(x, self.embedding)
        for i, width in enumerate(self.hidden, 1):
            cell = nn.OptimizedLSTMCell(width, kernel_init=self.kernel_init, name=f"lstm{i}")
            x = self.dropped(jnp.asarray(nn.RNN(cell)(x)), train)
        return self.output(x[:, -1], self.classes, self.head)


class Transformer(_OfSequences):
    """Two encoder layers of width 128 with learned positions, averaged over the steps (Vaswani et al. 2017).

    Attributes:
        vocabulary: the number of different tokens; by default that of the classes, as in next-token prediction.
        width: of each step's vector. The dense layer in a block is four times as wide.
        layers: each is attention and then a dense block, with a layer norm before each.
        attention_heads: they must divide the width.
        dropout: the share of each block's outputs dropped in training.
        head: MOON's projection head: its width, or true for 256.
    """

    width: Count = 128
    layers: Count = 2
    attention_heads: Count = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.attention_heads:
            raise InputError(f"Transformer: attention_heads, {self.attention_heads}, must divide width, {self.width}")

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        is_measured, x = x.ndim > 2, self.vectors(x, self.width)
        x = self.dense(self.width, "input")(x) if is_measured else x
        x += self.param("positions", nn.initializers.normal(0.02), (1, *x.shape[1:]))
        for i in range(1, self.layers + 1):
            attention = nn.MultiHeadDotProductAttention(
                self.attention_heads, kernel_init=self.kernel_init, name=f"attention{i}"
            )
            x += self.dropped(attention(nn.LayerNorm(epsilon=1e-5, name=f"norm{i}a")(x)), train)
            wide = nn.gelu(self.dense(4 * self.width, f"dense{i}a")(nn.LayerNorm(epsilon=1e-5, name=f"norm{i}b")(x)))
            x += self.dropped(self.dense(self.width, f"dense{i}b")(wide), train)
        return self.output(x.mean(1), self.classes, self.head)


def require_known_tokens(model: object, *inputs: np.ndarray) -> None:
    """An embedding gives NaN for a token past its end, which would pass for a diverged run."""
    if not isinstance(model, _OfSequences):
        return
    known = model.vocabulary or model.classes
    tokens = [x for x in inputs if x.dtype.kind == "i" and x.size]
    lowest, highest = min((x.min() for x in tokens), default=0), max((x.max() for x in tokens), default=0)
    if lowest < 0:
        raise InputError(f"tokens are numbered from 0, but the data holds {lowest}")
    if highest >= known:
        raise InputError(
            f"the data holds the token {highest}, but the model knows only 0 to {known - 1}: "
            f"set its vocabulary to {highest + 1} or more"
        )
