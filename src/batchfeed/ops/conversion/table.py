"""The table of converters, each for one class of one library, and the checks that all share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

from batchfeed.ops.conversion.forms import Form

_LIBRARIES = {
    "torchvision.transforms.v2.": "v2",
    "torchvision.transforms.": "v1",
    "timm.data.": "timm",
    "albumentations.": "albumentations",
}
_WITHOUT_EFFECT = {"self", "inplace"}  # arguments that change no result


class NotNative(Exception):
    """Raised when a transform cannot become native ops. The message says why."""


def require(condition: Any, reason: str) -> None:
    if not condition:
        raise NotNative(reason)


class Native(NamedTuple):
    """A transform as ops, and the form that it gives."""

    ops: list[Any]
    form: Form


class Arguments:
    """A transform's attributes, for its converter. It notes which of them are read.

    An argument that the converter has not read must have its default, so one that a later version
    of the library adds is never ignored.
    """

    def __init__(self, transform: Any, replaced: Mapping[str, Any]) -> None:
        self.transform, self.library = transform, library_of(type(transform))
        self.class_name = type(transform).__name__
        self._replaced = replaced
        self._read = set(_WITHOUT_EFFECT)

    def __getattr__(self, name: str) -> Any:
        self._read.add(name)
        require(hasattr(self.transform, name), f"this version of it has no {name}")
        return self._replaced.get(name, getattr(self.transform, name))

    def first(self, *names: str, default: Any = None) -> Any:
        """The first of these attributes that is set. Versions of a library differ in names."""
        self._read.update(names)
        values = (getattr(self.transform, name, None) for name in names)
        return next((value for value in values if value is not None), default)

    def one_of(self, name: str, options: Mapping[Any, Any]) -> Any:
        """Look an attribute's value up in `options`. A value that is missing is not native."""
        value = getattr(self, name)
        value = getattr(value, "value", value)
        require(value in options, f"{name}={value!r} has no native op")
        return options[value]

    def check_the_rest(self) -> None:
        for name, parameter in inspect.signature(type(self.transform).__init__).parameters.items():
            if name not in self._read and name in vars(self.transform):
                value = vars(self.transform)[name]
                require(value == parameter.default, f"{name}={value!r} has no native op")


# A converter returns a `Native`; or just an op or a list of ops, if the image's form is unchanged.
Converter = Callable[[Arguments, Form], Any]
C = TypeVar("C", bound=Converter)

_CONVERTERS: dict[tuple[str | None, str], Converter] = {}


def converts(libraries: str, names: str) -> Callable[[C], C]:
    """Register a converter for classes of libraries. Both are lists of names, parted by spaces."""

    def enter(converter: C) -> C:
        for library in libraries.split():
            _CONVERTERS.update({(library, name): converter for name in names.split()})
        return converter

    return enter


def library_of(kind: type) -> str | None:
    """Which library defines this class itself: "v1", "v2", "timm", "albumentations" or None."""
    module = str(kind.__module__)
    return next((name for prefix, name in _LIBRARIES.items() if module.startswith(prefix)), None)


def family_of(value: Any) -> str | None:
    """A transform's calling convention: "albumentations", "torchvision" (also timm's) or None."""
    found = {library_of(kind) for kind in type(value).__mro__} - {None}
    if not found or not callable(value):
        return None
    return "albumentations" if "albumentations" in found else "torchvision"


def has_hooks(module: Any) -> bool:
    """Whether a PyTorch module has forward hooks. PyTorch has no public way to ask."""
    return bool(vars(module).get("_forward_hooks") or vars(module).get("_forward_pre_hooks"))


def is_stock(transform: Any) -> bool:
    """Whether a transform is of a library's own class, with no hook and no method replaced."""
    kind = type(transform)
    if library_of(kind) is None or has_hooks(transform):
        return False
    return not any(inspect.isfunction(getattr(kind, name, None)) for name in vars(transform))


def native(transform: Any, form: Form, **replaced: Any) -> Native:
    """One transform as ops, as if it had the `replaced` attributes. Raises NotNative."""
    kind = type(transform)
    if library_of(kind) is None:
        base = next((base for base in kind.__mro__ if library_of(base)), None)
        raise NotNative(f"it is a subclass of {base.__name__}" if base else "it is your own code")
    require(is_stock(transform), "it has a hook, or a method of its own")
    require((key := (library_of(kind), kind.__name__)) in _CONVERTERS, "it has no native op")
    arguments = Arguments(transform, replaced)
    try:
        result = _CONVERTERS[key](arguments, form)
        arguments.check_the_rest()
    except (TypeError, ValueError) as refusal:  # by one of our ops, which take less
        raise NotNative(f"the native op would not take it: {refusal}") from None
    return result if isinstance(result, Native) else Native(listed(result), form)


def branch(transforms: Iterable[Any], form: Form, **replaced: Any) -> list[Any]:
    """The ops for transforms that only some samples get."""
    ops = []
    for transform in transforms:
        try:
            result = native(transform, form, **replaced)
            require(result.form == form, "it changes the type of only some images")
            require(is_conditional(result.ops), "it is native only if all samples get it")
        except NotNative as reason:
            raise NotNative(f"of {name_of(transform)} in it, {reason}") from None
        ops += result.ops
    return ops


def is_conditional(ops: Iterable[Any]) -> bool:
    return all(getattr(op, "conditional", True) for op in ops)


def listed(ops: Any) -> list[Any]:
    return ops if isinstance(ops, list) else [ops]


def name_of(transform: Any) -> str:
    return str(getattr(transform, "__name__", type(transform).__name__))
