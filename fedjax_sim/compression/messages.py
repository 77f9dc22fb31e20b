"""A message is a tree of arrays. Its size is that of its arrays, laid end to end with no padding."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fedjax_sim._errors import InputError

Message = Any


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Unsigned:
    """Whole numbers of a few bits each, as `unsigned` makes them. A decoder reads `values`."""

    values: jax.Array
    bits: int = field(metadata={"static": True})


def unsigned(values: jax.Array, bits: int) -> Unsigned:
    """Whole numbers from 0 to 2^bits − 1, for a message. Any higher bits are lost, as they would be on the way."""
    if not (isinstance(bits, int) and 0 <= bits <= 31):
        raise InputError(f"unsigned takes a whole number of bits from 0 to 31, not {bits!r}")
    return Unsigned(jnp.asarray(values).astype(jnp.int32) & (2**bits - 1), bits)


def bits_to_tell(choices: int) -> int:
    """⌈log₂ choices⌉."""
    return (choices - 1).bit_length()


def bits_in(message: Message) -> int:
    """It needs only the arrays' shapes and types."""
    return sum(math.prod(array.shape) * bits for array, bits in map(_with_width, _fields(message)[0]))


def pack(message: Message) -> bytes:
    """The bytes that would be sent."""
    pieces = [np.zeros(0, np.uint8)]
    for array, bits in map(_with_width, _fields(message)[0]):
        as_bytes = np.ascontiguousarray(array).reshape(-1, 1).view(np.uint8)
        pieces.append(np.unpackbits(as_bytes, axis=1, count=bits, bitorder="little").ravel())
    return np.packbits(np.concatenate(pieces)).tobytes()


def unpack(data: bytes, like: Message) -> Message:
    """Undo `pack`. Only the shapes and types of `like` are read, which both ends know."""
    stream, (fields, structure), found = np.unpackbits(np.frombuffer(data, np.uint8)), _fields(like), []
    for one in fields:
        array, bits = _with_width(one)
        count = math.prod(array.shape)
        own, stream = np.split(stream, [count * bits])
        whole = np.pad(own.reshape(count, bits), ((0, 0), (0, 8 * array.dtype.itemsize - bits)))
        values = jnp.asarray(np.packbits(whole, axis=1, bitorder="little").view(array.dtype).reshape(array.shape))
        found.append(replace(one, values=values) if isinstance(one, Unsigned) else values)
    return jax.tree.unflatten(structure, found)


def _fields(message: Message) -> tuple[list[Any], Any]:
    return jax.tree.flatten(message, is_leaf=lambda node: isinstance(node, Unsigned))


def _with_width(one: Any) -> tuple[Any, int]:
    if isinstance(one, Unsigned):
        return one.values, one.bits
    return one, 1 if one.dtype == bool else 8 * one.dtype.itemsize
