"""Refuses conversions that would drop a gradient without the program having asked for that."""

import dis
import functools
from types import CodeType, FrameType

from . import _core

# Functions that may convert a tensor to a float. `float` asks for that, and the rest return a bool.
_EXPLICIT = ("float", "isnan", "isinf", "isfinite", "isclose")


def refuse_gradient(tensor: object, destination: str, error: type[Exception] = RuntimeError) -> None:
    """Raise if ``tensor`` carries a gradient on a tape that is recording."""
    if _core.carries_gradient(tensor):
        raise error(
            f"a tensor that carries a gradient would lose it in a conversion to {destination}; use rowkit's ops on it, "
            "or drop the gradient with rowkit.stop_gradient, .numpy() or .item()"
        )


def asks_for_float(frame: FrameType | None) -> bool:
    """Tell whether a frame runs ``float(...)``, ``math.isnan(...)`` or ``%``, and not, say, ``math.exp(...)``."""
    return frame is not None and _asks_for_float(frame.f_code, frame.f_lasti)


@functools.lru_cache(maxsize=256)
def _asks_for_float(code: CodeType, offset: int) -> bool:
    *earlier, running = (instruction for instruction in dis.get_instructions(code) if instruction.offset <= offset)
    if running.opname == "BINARY_OP":
        return running.argrepr == "%"
    # In the source, a call starts where the name of its function does, with or without the module's.
    return "CALL" in running.opname and any(
        instruction.argval in _EXPLICIT and _start(instruction) == _start(running) for instruction in earlier
    )


def _start(instruction: dis.Instruction) -> object:
    return instruction.positions and (instruction.positions.lineno, instruction.positions.col_offset)
