"""Ready-made Cells."""

from .basic import OneHot
from .embedding import Embedding, EmbeddingLookup, MultiFieldEmbeddingLookup

__all__ = ["Embedding", "EmbeddingLookup", "MultiFieldEmbeddingLookup", "OneHot"]
