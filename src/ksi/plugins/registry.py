"""The one registry behind every seam."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from ksi.config.options import Option
from ksi.config.settings import declared_options
from ksi.errors import RegistryError
from ksi.plugins.calling import blaming, call_accepting, check_protocol

# Flags of every command, and fields of the config that are not flags.
_RESERVED = ("help", "verbose", "log_level", "num_generations", "num_agents", "options")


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


class Registry(Generic[SpecT]):
    """Specs by name and alias. Lookups ignore case and surrounding spaces."""

    all: ClassVar[list["Registry[Any]"]] = []
    discover: ClassVar[Callable[[], Mapping[str, str]]] = dict
    """Loads installed plugins, and returns their faults. Set once the built-ins are in."""

    def __init__(self, seam: str, spec_type: type[SpecT]) -> None:
        self.seam = seam
        self.by_name: dict[str, SpecT] = {}
        self._spec_type = spec_type
        self._packages: dict[str, str] = {}
        Registry.all.append(self)

    def register(self, spec: SpecT, *, replace: bool = False) -> SpecT:
        """Add a spec and its aliases. A name that is taken is an error unless `replace`."""
        Registry.discover()
        keys = self._keys(spec)
        taken = [key for key in keys if key in self.by_name]
        if taken and not replace:
            raise RegistryError(
                f"the {self.seam} name {taken[0]!r} is already registered; "
                "pass replace=True to take it over"
            )
        replaced = [each for each in self.specs() if _key(each.name) in keys]
        _check_options(spec, f"the {self.seam} {spec.name!r}", replaced)
        for key, holder in list(self.by_name.items()):
            if _key(holder.name) in keys:
                del self.by_name[key]
        self.by_name.update(dict.fromkeys(keys, spec))
        self._packages[keys[0]] = sys._getframe(1).f_globals.get("__name__", "").split(".")[0]
        return spec

    def resolve(self, name: object) -> SpecT | None:
        """Return the spec with this name or alias, or None."""
        Registry.discover()
        return self.by_name.get(_key(name))

    def get(self, name: object) -> SpecT:
        """Return the spec with this name or alias, or raise an error that lists the names."""
        spec = self.resolve(name)
        if spec is None:
            message = f"unknown {self.seam} {name!r}; choose one of: {', '.join(self.names())}"
            for package, fault in Registry.discover().items():
                message += f". The plugin {package} failed to load: {fault}" if fault else ""
            raise RegistryError(f"{message}. To add your own, pass --plugin FILE")
        return spec

    def build(self, name: str, protocol: type, *args: Any, **offered: Any) -> Any:
        """Call the factory of the spec with this name, and check that it gives a `protocol`."""
        spec: Any = self.get(name)
        factory = f"the factory of the {self.seam} {spec.name!r}"
        with blaming(factory):
            component = call_accepting(spec.factory, *args, **offered)
        check_protocol(component, protocol, f"{factory} returned")
        return component

    def name_of(self, component: object, protocol: type) -> str:
        """The registered name of a component, or the class of one that is given as an object."""
        if isinstance(component, str):
            return self.get(component).name
        check_protocol(component, protocol, f"the {self.seam} is")
        return type(component).__name__

    def names(self, *, include_aliases: bool = False) -> tuple[str, ...]:
        """Return the registered names, in order of registration."""
        names: list[str] = []
        for spec in self.specs():
            names += [spec.name, *(self.aliases_of(spec) if include_aliases else ())]
        return tuple(dict.fromkeys(names))

    def specs(self) -> list[SpecT]:
        Registry.discover()
        return [spec for key, spec in self.by_name.items() if key == _key(spec.name)]

    def aliases_of(self, spec: SpecT) -> list[str]:
        """The spec's aliases that no later spec has taken over."""
        return [alias for alias in spec.aliases if self.resolve(alias) is spec]

    def package_of(self, spec: SpecT) -> str:
        """The top-level module that registered the spec."""
        return self._packages.get(_key(spec.name), "")

    def _keys(self, spec: SpecT) -> list[str]:
        if not isinstance(spec, self._spec_type):
            raise RegistryError(f"expected a {self._spec_type.__name__}: got {spec!r:.80}")
        listed = isinstance(spec.aliases, tuple | list | set | frozenset)
        keys = [_key(name) for name in (spec.name, *spec.aliases)] if listed else [""]
        if not all(keys):
            raise RegistryError(f"a {self.seam} needs a name, and its aliases as a tuple of names")
        return keys


def _check_options(spec: Spec, owner: str, replaced: list[Any]) -> None:
    """Options share one command line. Specs may share an option, if they agree on its meaning."""
    options = spec.options
    if not isinstance(options, tuple | list) or not all(isinstance(o, Option) for o in options):
        raise RegistryError(f"{owner} needs its options as a tuple of ksi.Option")
    if not options:
        return
    built_in = {*_RESERVED}
    for _, _, option in declared_options():
        built_in |= option.flag_names
    others = [each for registry in Registry.all for each in registry.specs()]
    rivals = [(each, o) for each in (*others, spec) if each not in replaced for o in each.options]
    for option in options:
        if option.flag_names & built_in:
            raise RegistryError(f"{owner} declares {option.flag}, which is built in; rename it")
        for rival, other in rivals:
            if option.flag_names & other.flag_names and not option.agrees_with(other):
                raise RegistryError(
                    f"{owner} declares {option.flag}, which {rival.name!r} has with another "
                    "type or default; rename it"
                )


def _key(name: object) -> str:
    return name.strip().lower() if isinstance(name, str) else ""
