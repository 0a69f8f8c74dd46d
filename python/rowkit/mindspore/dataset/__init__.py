"""Pipelines that hand a program's rows to its own functions and to its network."""

from . import config as config
from . import transforms as transforms
from ._pipeline import Dataset
from ._samplers import DistributedSampler, RandomSampler, Sampler, SequentialSampler
from ._sources import GeneratorDataset, NumpySlicesDataset

__all__ = [
    "Dataset", "DistributedSampler", "GeneratorDataset", "NumpySlicesDataset", "RandomSampler", "Sampler",
    "SequentialSampler", "config", "transforms",
]  # fmt: skip
