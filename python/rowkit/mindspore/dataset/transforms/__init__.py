"""Operations for ``Dataset.map``."""

from . import c_transforms as c_transforms
from .c_transforms import TypeCast

__all__ = ["TypeCast", "c_transforms"]
