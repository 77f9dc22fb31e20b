"""Datasets: built-in ones and your own files through `load`, arrays through `from_arrays`."""

from fedjax_sim.data._arrays import from_arrays
from fedjax_sim.data._load import load
from fedjax_sim.data.dataset import Dataset

__all__ = ["Dataset", "from_arrays", "load"]
