"""Compressors for what clients and the server send, with bytes counted from what they encode."""

from fedjax_sim.compression._eden import eden
from fedjax_sim.compression._properties import CompressorProperties, check_compressor
from fedjax_sim.compression._rounding import float16, min_max, qsgd, sign
from fedjax_sim.compression._sparse import low_rank, rand_k, top_k
from fedjax_sim.compression.compressor import Compressor
from fedjax_sim.compression.messages import Unsigned, pack, unpack, unsigned

__all__ = [
    "Compressor",
    "CompressorProperties",
    "Unsigned",
    "check_compressor",
    "eden",
    "float16",
    "low_rank",
    "min_max",
    "pack",
    "qsgd",
    "rand_k",
    "sign",
    "top_k",
    "unpack",
    "unsigned",
]
