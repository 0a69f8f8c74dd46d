"""What a function's code can read, found without running it.

Bytecode differs between Python versions. An instruction that is not known here makes its operands count as used in
any way, so a new one can cost a function its replays but never its results.
"""

import collections
import dataclasses
import dis
import re
import types
import weakref
from typing import NamedTuple, TypeGuard


class Item(NamedTuple):
    """A subscript by a constant."""

    key: object


class Path(NamedTuple):
    """A global or a variable, and the attributes and items taken from it, such as ``self.options["lr"]``."""

    root: str
    is_global: bool
    steps: tuple[str | Item, ...] = ()

    def then(self, step: str | Item) -> "Path":
        return Path(self.root, self.is_global, (*self.steps, step))

    def owner(self) -> "Path":
        return Path(self.root, self.is_global, self.steps[:-1])


class Result(NamedTuple):
    """What came of calling the value at a path, or of arithmetic on it; or a part of that."""

    source: Path


class Use(NamedTuple):
    """The value at a path is called, stored, passed on or computed with.

    ``callee`` is what it is an argument of, and ``beside`` is the other operand of its operator, if that is known.
    ``key`` is set if the path ends in ``get``, which is called with that literal.
    """

    path: Path
    line: int
    callee: Path | Result | None = None
    beside: Path | Result | None = None
    key: Item | None = None


class Comparison(NamedTuple):
    """An ``is`` between two values, neither of them a literal; or any comparison of a ``type()``."""

    operands: tuple[Path | Result | None, ...]
    line: int


@dataclasses.dataclass
class Reads:
    """What a code object reads, with the functions and comprehensions inside it."""

    uses: list[Use] = dataclasses.field(default_factory=list)
    comparisons: list[Comparison] = dataclasses.field(default_factory=list)
    attributes: set[str] = dataclasses.field(default_factory=set)
    assigned: set[str] = dataclasses.field(default_factory=set)
    # The reason for the first graph break, and its line.
    graph_break: tuple[str, int] | None = None


# Stands in `Reads.attributes` for names that show only when the code runs.
ANY_ATTRIBUTE = "__dict__"

_Value = Path | Result | Item | None
_WITHOUT_OPERANDS = {"CACHE", "EXTENDED_ARG", "KW_NAMES", "MAKE_CELL", "NOP", "NOT_TAKEN", "RESUME"}
_GRAPH_BREAKS = {
    "PUSH_EXC_INFO": "it has a try or with statement, which a failed replay would skip",
    "IMPORT_NAME": "it imports a module",
}
# Python calls these to turn an object into text.
TEXT_METHODS = ("__format__", "__repr__", "__str__")
_TEXT_FUNCTIONS = ("ascii", "format", "repr", "str")
_LOGGING_METHODS = {"critical", "debug", "error", "exception", "info", "warn", "warning"}
_TYPE_OF = Result(Path("type", is_global=True))
# The "lr" of "{0.lr}".
_FIELD_ATTRIBUTE = re.compile(r"\.(\w+)(?=[^{}]*\})")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_VARIABLE_ACCESSES = {*dis.haslocal, *dis.hasfree}

_cache: weakref.WeakKeyDictionary[types.CodeType, Reads] = weakref.WeakKeyDictionary()


def reads_of(code: types.CodeType) -> Reads:
    """Return what ``code`` reads. Its paths start at globals, at free variables and at parameters."""
    if (reads := _cache.get(code)) is None:
        reads = _cache[code] = _Interpreter(code).run()
    return reads


def _accesses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """Return each "LOAD", "STORE" or "DELETE" of a variable that the instruction makes, with the variable's name."""
    if instruction.opcode not in _VARIABLE_ACCESSES:
        return []
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return list(zip(re.findall("LOAD|STORE|DELETE", instruction.opname), names, strict=False))


def _is_key(value: _Value) -> TypeGuard[Item]:
    return isinstance(value, Item) and isinstance(value.key, int | str)


def _only_reports(callee: _Value) -> bool:
    if not isinstance(callee, Path):
        return False
    return callee.steps[-1] in _LOGGING_METHODS if callee.steps else callee == Path("print", is_global=True)


class _Text(NamedTuple):
    """A place where the code turns a value into text, which may read these attributes or name its class."""

    line: int
    column: int
    attributes: tuple[str, ...]
    names_class: bool = False


class _Interpreter:
    """Goes through the instructions once, in order, with a stack of what is known about each value."""

    def __init__(self, code: types.CodeType) -> None:
        self._code = code
        self._instructions = list(dis.get_instructions(code))
        self._writes = collections.Counter(
            name for instruction in self._instructions for access, name in _accesses(instruction) if access != "LOAD"
        )
        self._reads = Reads(assigned=set(self._writes))
        self._stack: list[_Value] = []
        self._results: dict[str, Result] = {}
        self._line, self._column = code.co_firstlineno, 0
        self._texts: list[_Text] = []

    def run(self) -> Reads:
        code = self._code
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                self._include(constant)
            elif isinstance(constant, str) and "format" in code.co_names:
                self._reads.attributes.update(_FIELD_ATTRIBUTE.findall(constant))
        if "super" in code.co_names and code.co_argcount:
            self._use(Path(code.co_varnames[0], is_global=False))
        pending_effect = 0
        for instruction in self._instructions:
            self._line = (instruction.positions and instruction.positions.lineno) or self._line
            self._column = (instruction.positions and instruction.positions.col_offset) or 0
            if instruction.is_jump_target:
                self._forget_stack()
            if instruction.opname in _WITHOUT_OPERANDS:
                continue
            effect = dis.stack_effect(instruction.opcode, instruction.arg) + pending_effect
            # Python 3.11 makes a call in two instructions, and splits its effect between them.
            pending_effect = effect if instruction.opname == "PRECALL" else 0
            if instruction.opname != "PRECALL":
                self._execute(instruction, effect)
        self._forget_stack()
        for text in self._texts:
            self._reads.attributes.update(text.attributes)
            if text.names_class:
                self._reads.comparisons.append(Comparison((_TYPE_OF,), text.line))
        return self._reads

    def _note_text(self, *attributes: str, names_class: bool = False) -> None:
        self._texts.append(_Text(self._line, self._column, attributes, names_class))

    def _forget_message(self) -> None:
        """Forget the text made inside the call or the ``raise`` that ends here, since no result depends on it."""
        self._texts = [text for text in self._texts if (text.line, text.column) < (self._line, self._column)]

    def _include(self, code: types.CodeType) -> None:
        """Add what nested code reads. Its own variables are left out, since what was passed to them counts as used."""

        def visible(value: Path | Result | None) -> Path | Result | None:
            path = value.source if isinstance(value, Result) else value
            return value if path and (path.is_global or path.root in code.co_freevars) else None

        inner, reads = reads_of(code), self._reads
        reads.uses += [
            use._replace(callee=visible(use.callee), beside=visible(use.beside))
            for use in inner.uses
            if visible(use.path)
        ]
        reads.comparisons += [Comparison(tuple(map(visible, operands)), line) for operands, line in inner.comparisons]
        reads.attributes |= inner.attributes
        reads.assigned |= inner.assigned.intersection(code.co_freevars)
        reads.graph_break = reads.graph_break or inner.graph_break

    def _execute(self, instruction: dis.Instruction, effect: int) -> None:
        name = instruction.opname
        if name in _GRAPH_BREAKS:
            self._reads.graph_break = self._reads.graph_break or (_GRAPH_BREAKS[name], self._line)
        if name == "MATCH_CLASS":
            self._reads.attributes.add(ANY_ATTRIBUTE)
        elif name.startswith("FORMAT_") or (instruction.argrepr in ("%", "%=") and not self._ends_in_a_literal()):
            self._note_text(*TEXT_METHODS)
        elif name == "RAISE_VARARGS":
            self._forget_message()

        if instruction.opcode in _JUMPS or name in ("COPY", "SWAP"):
            self._forget_stack()
        elif instruction.opcode in _VARIABLE_ACCESSES and effect <= len(_accesses(instruction)):
            for access, variable in _accesses(instruction):
                self._access_variable(name, access, variable)
        elif instruction.opcode in dis.hasname:
            self._access_name(name, instruction.argval, effect)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            self._stack.append(Item(instruction.argval))
        elif name == "LOAD_COMMON_CONSTANT":
            self._stack.append(Item(None))  # Some literal or builtin, which is not followed as a key.
        elif name == "PUSH_NULL":
            self._stack.append(None)
        elif name in ("CALL", "CALL_KW"):
            self._call(self._pop(1 - effect))
        elif name == "BINARY_SUBSCR" or (name == "BINARY_OP" and instruction.argrepr == "[]"):
            self._subscript(*self._pop(2))
        elif name == "BINARY_OP" and instruction.argrepr in ("+", "-", "*", "/"):
            self._operate(*self._pop(2))
        elif name == "IS_OP":
            self._compare(self._pop(2))
        elif name in ("COMPARE_OP", "CONTAINS_OP"):
            self._compare_values(self._pop(2), instruction)
        elif name == "UNPACK_SEQUENCE" and self._stack and isinstance(self._stack[-1], Result):
            self._stack += self._stack[-1:] * effect
        else:
            self._execute_unknown(effect)

    def _ends_in_a_literal(self) -> bool:
        return bool(self._stack) and isinstance(self._stack[-1], Item)

    def _execute_unknown(self, effect: int) -> None:
        popped = max(1, 1 - effect)
        for value in self._pop(popped):
            self._use(value)
        self._stack += [None] * (popped + effect)

    def _access_variable(self, opname: str, access: str, name: str) -> None:
        is_cell = name in self._code.co_cellvars or name in self._code.co_freevars
        if access != "LOAD":
            value = self._pop(1)[0] if access == "STORE" else None
            self._use(value)
            if name in self._code.co_freevars:
                self._use(Path(name, is_global=False))
            elif isinstance(value, Result) and self._writes[name] == 1 and not self._is_set_elsewhere(name):
                self._results[name] = value
        elif is_cell and "DEREF" not in opname:
            self._stack.append(None)  # The cell itself, for a nested function, whose reads are included.
        else:
            self._stack.append(self._results.get(name) or Path(name, is_global=False))

    def _is_set_elsewhere(self, name: str) -> bool:
        code = self._code
        return name in code.co_cellvars or name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    def _access_name(self, opname: str, name: str, effect: int) -> None:
        if opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if name in _TEXT_FUNCTIONS:
                self._note_text(*TEXT_METHODS)
            self._stack += [*[None] * (effect - 1), Path(name, is_global=True)]
        elif "GLOBAL" in opname or "NAME" in opname:
            self._use(Path(name, is_global=True))
            self._execute_unknown(effect)
        else:
            self._reads.attributes.add(name)
            if opname in ("LOAD_ATTR", "LOAD_METHOD"):
                (owner,) = self._pop(1)
                if name in ("format", "format_map"):
                    # The fields of a literal are known. Those of any other string may name any attribute.
                    self._note_text(*TEXT_METHODS, *(() if isinstance(owner, Item) else (ANY_ATTRIBUTE,)))
                elif owner == _TYPE_OF and name in ("__module__", "__name__", "__qualname__"):
                    self._note_text(names_class=True)
                self._stack += [*[None] * effect, owner.then(name) if isinstance(owner, Path) else None]
            elif opname == "STORE_ATTR":
                value, owner = self._pop(2)
                self._use(value)
                if isinstance(owner, Path):
                    self._use(owner.then(name))
                    self._use(owner.then("__setattr__"))
            else:
                self._execute_unknown(effect)

    def _call(self, operands: list[_Value]) -> None:
        # Two places on the stack hold the callee, in an order that depends on the version.
        callee, arguments = operands[0] or operands[1], operands[2:]
        if _only_reports(callee):
            self._forget_message()
        if callee in (Path("getattr", True), Path("hasattr", True)) and len(arguments) > 1:
            name = arguments[1]
            if isinstance(name, Item) and isinstance(name.key, str):
                self._reads.attributes.add(name.key)
                operands = arguments
        elif isinstance(callee, Path) and callee.steps[-1:] == ("get",) and arguments and _is_key(arguments[0]):
            self._reads.uses.append(Use(callee, self._line, key=arguments[0]))
            operands = arguments
        elif callee == _TYPE_OF or (isinstance(callee, Path) and callee.steps[-1:] == ("__class__",)):
            self._reads.attributes.add("__init__")
        for value in operands[: len(operands) - len(arguments)]:
            self._use(value)
        for value in arguments:
            self._use(value, callee=None if isinstance(callee, Item) else callee)
        self._stack.append(Result(callee) if isinstance(callee, Path) else None)

    def _subscript(self, container: _Value, key: _Value) -> None:
        if isinstance(container, Path) and _is_key(key):
            self._stack.append(container.then(key))
            return
        self._use(container)
        self._use(key)
        self._stack.append(container if isinstance(container, Result) else None)

    def _operate(self, left: _Value, right: _Value) -> None:
        for value, other in ((left, right), (right, left)):
            self._use(value, beside=None if isinstance(other, Item) else other)
        known = [value for value in (left, right) if isinstance(value, Result)]
        known += [Result(value) for value in (left, right) if isinstance(value, Path) and not self._is_local(value)]
        self._stack.append(known[0] if known else None)

    def _compare(self, operands: list[_Value]) -> None:
        variables = [operand for operand in operands if not isinstance(operand, Item)]
        for operand in variables:
            self._use(operand)
        if len(variables) == len(operands):
            self._reads.comparisons.append(Comparison(tuple(variables), self._line))
        self._stack.append(None)

    def _compare_values(self, operands: list[_Value], instruction: dis.Instruction) -> None:
        is_ordering = "<" in instruction.argrepr or ">" in instruction.argrepr
        if not (is_ordering or any(isinstance(operand, Item) for operand in operands)):
            self._reads.attributes.add("__eq__")
        if instruction.opname == "CONTAINS_OP" and not isinstance(operands[1], Item):
            self._reads.attributes.add("__contains__")
        if _TYPE_OF in operands:
            self._reads.comparisons.append(Comparison((_TYPE_OF,), self._line))
        for operand in operands:
            self._use(operand)
        self._stack.append(None)

    def _is_local(self, path: Path) -> bool:
        return not (path.is_global or path.steps or path.root in self._code.co_freevars)

    def _use(self, value: _Value, callee: Path | Result | None = None, beside: Path | Result | None = None) -> None:
        if isinstance(value, Path):
            self._reads.uses.append(Use(value, self._line, callee, beside))

    def _pop(self, count: int) -> list[_Value]:
        """Return the top of the stack, deepest first. What has been forgotten is None."""
        return [self._stack.pop() if self._stack else None for _ in range(count)][::-1]

    def _forget_stack(self) -> None:
        while self._stack:
            self._use(self._stack.pop())
