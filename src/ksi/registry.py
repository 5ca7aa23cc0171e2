"""The one registry behind every seam, and the helpers for calling what is registered."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Generic, Protocol, TypeVar

from ksi.errors import RegistryError
from ksi.options import Option


class Spec(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def aliases(self) -> tuple[str, ...]: ...
    @property
    def description(self) -> str: ...
    @property
    def options(self) -> tuple[Option, ...]: ...


SpecT = TypeVar("SpecT", bound=Spec)
T = TypeVar("T")


class Registry(Generic[SpecT]):
    """Specs by name and alias. Lookups ignore case and surrounding spaces."""

    def __init__(self, seam: str) -> None:
        self.seam = seam
        self.by_name: dict[str, SpecT] = {}

    def register(self, spec: SpecT, *, replace: bool = False) -> SpecT:
        """Add a spec and its aliases. A name that is taken is an error unless `replace`."""
        keys = [_key(name) for name in (spec.name, *spec.aliases)]
        if isinstance(spec.aliases, str) or not all(keys):
            raise RegistryError(f"a {self.seam} needs a name, and its aliases as a tuple of names")
        taken = [key for key in keys if key in self.by_name]
        if taken and not replace:
            raise RegistryError(
                f"the {self.seam} name {taken[0]!r} is already registered; "
                "pass replace=True to take it over"
            )
        for key, holder in list(self.by_name.items()):
            if _key(holder.name) in keys:
                del self.by_name[key]
        self.by_name.update(dict.fromkeys(keys, spec))
        return spec

    def resolve(self, name: object) -> SpecT | None:
        """Return the spec with this name or alias, or None."""
        return self.by_name.get(_key(name))

    def get(self, name: object) -> SpecT:
        """Return the spec with this name or alias, or raise an error that lists the names."""
        spec = self.resolve(name)
        if spec is None:
            known = ", ".join(self.names())
            raise RegistryError(f"unknown {self.seam} {name!r}; choose one of: {known}")
        return spec

    def names(self, *, include_aliases: bool = False) -> tuple[str, ...]:
        """Return the registered names, in order of registration."""
        if include_aliases:
            return tuple(self.by_name)
        return tuple(spec.name for spec in self.specs())

    def specs(self) -> list[SpecT]:
        return [spec for key, spec in self.by_name.items() if key == _key(spec.name)]


def _key(name: object) -> str:
    return name.strip().lower() if isinstance(name, str) else ""


@dataclass(frozen=True)
class Lazy:
    """A callable named as `module:attribute`, and imported when it is first called."""

    target: str

    def load(self) -> Any:
        return resolve_name(self.target)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)


def call_accepting(function: Callable[..., T], /, *args: Any, **offered: Any) -> T:
    """Call a plugin's function with those of the offered keywords that it takes."""
    target = function.load() if isinstance(function, Lazy) else function
    parameters = inspect.signature(target).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        offered = {name: value for name, value in offered.items() if name in parameters}
    return function(*args, **offered)
