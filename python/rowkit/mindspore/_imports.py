"""Makes ``mindspore`` a second name of this package, and explains the names that it lacks."""

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType

from ._errors import not_provided

_ALIAS = "mindspore"
_PREFIX = "rowkit."
_PACKAGE = _PREFIX + _ALIAS


def _is_within(name: str, package: str) -> bool:
    return name == package or name.startswith(package + ".")


class _AliasImporter(Loader):
    """Answers ``import mindspore.x`` with the module object ``rowkit.mindspore.x``."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not _is_within(name, _ALIAS):
            return None
        module = importlib.import_module(_PREFIX + name)
        return ModuleSpec(name, self, origin=module.__file__)

    def exec_module(self, module: ModuleType) -> None:
        # Returning the real module from create_module instead would let importlib overwrite its __spec__.
        sys.modules[module.__name__] = sys.modules[_PREFIX + module.__name__]


class _MissingFinder:
    """Sits last among the finders, so it is asked only about modules that do not exist."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if _is_within(name, _PACKAGE):
            # `from a import b` swallows a ModuleNotFoundError that bears the very name it tried, but not the alias.
            alias = name.removeprefix(_PREFIX)
            raise ModuleNotFoundError(not_provided(alias), name=alias)


_alias_importer = _AliasImporter()


def _missing_attribute(module: str, name: str) -> list[str]:
    # `from a import b` discards the AttributeError's message, but asks the finders for a.b if `a` has a __path__.
    if name == "__path__":
        return []
    raise AttributeError(not_provided(f"{module.removeprefix(_PREFIX)}.{name}"))


def defined_in(module: str) -> list[str]:
    """Return the public names that a module defines and does not import, to be its ``__all__``."""
    public = {name: value for name, value in vars(sys.modules[module]).items() if not name.startswith("_")}
    return [name for name, value in public.items() if getattr(value, "__module__", None) == module]


def explain_missing_names() -> None:
    """Make each loaded module of the package say that rowkit does not provide a name that it lacks."""
    for name, module in list(sys.modules.items()):
        if _is_within(name, _PACKAGE):
            vars(module)["__getattr__"] = functools.partial(_missing_attribute, name)
    sys.meta_path.append(_MissingFinder())


def install() -> None:
    """Make ``import mindspore`` resolve to ``rowkit.mindspore`` in this process, even if MindSpore is installed.

    Calling it again does nothing. It raises ``RuntimeError`` if another ``mindspore`` has already been imported.
    """
    package = sys.modules[_PACKAGE]
    if sys.modules.setdefault(_ALIAS, package) is not package:
        raise RuntimeError("another mindspore is already imported; call rowkit.mindspore.install() before that import")
    if _alias_importer not in sys.meta_path:
        sys.meta_path.insert(0, _alias_importer)
