"""A base class for the immutable values that every turn uses.

It does what `@dataclass(frozen=True)` does. Importing `dataclasses` and generating its methods for
these classes would add a fifth to the time of a turn.
"""

from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

if TYPE_CHECKING:
    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**options):
        return lambda cls: cls


F = TypeVar("F", bound="Frozen")


@dataclass_transform(frozen_default=True)
class Frozen:
    """Annotated names are the fields, and class attributes their defaults."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        cls._fields = (*cls._fields, *cls.__annotations__)
        setattr(cls, "__match_args__", cls._fields)  # noqa: B010

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kind, names = type(self), self._fields
        values = dict(zip(names, args, strict=False))
        for name in names[len(args) :]:
            if name not in kwargs and not hasattr(kind, name):
                raise TypeError(f"{kind.__name__}() needs {name}")
            values[name] = kwargs.pop(name) if name in kwargs else getattr(kind, name)
        if kwargs or len(args) > len(names):
            raise TypeError(f"{kind.__name__}() takes only {', '.join(names)}, once each")
        vars(self).update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


def replace(value: F, **changes: Any) -> F:
    return type(value)(**vars(value) | changes)
