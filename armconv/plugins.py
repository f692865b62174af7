"""What other packages add through entry points. Finding them is slow, so nothing does until it needs one."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from armconv.errors import Error
from armconv.graph import LAYERS

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

Group: TypeAlias = Literal["operators", "passes", "backends"]


class PluginError(Error):
    """An installed plug-in does not work."""


def plugin_names(group: Group) -> list[str]:
    return sorted({entry.name for entry in _entries(group)})


def load_plugin(group: Group, name: str, kind: type = object) -> Any:
    """The object that the entry point names, which must be a `kind`."""
    entry, *rivals = _named(group, name)
    known = dict(LAYERS)
    with blaming(group, name):
        if rivals:
            raise NameError("several packages use this name")
        loaded = entry.load()
        if redefined := {key: layer for key, layer in known.items() if LAYERS[key].__module__ != layer.__module__}:
            LAYERS.update(redefined)
            raise NameError(f"there already is a layer named {next(iter(redefined))}")
        if not isinstance(loaded, kind):
            raise TypeError(f"{entry.value} is not a {kind.__name__}")
    return loaded


@contextmanager
def blaming(group: Group, name: str) -> Iterator[None]:
    """Whatever goes wrong inside is the plug-in's fault, unless it raises one of armconv's errors on purpose."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        packages = " and ".join(entry.dist.name for entry in _named(group, name) if entry.dist)
        cause = f"{type(error).__name__}: {error}"
        plugin = f"the plug-in {name!r} (armconv.{group}, from {packages})"
        raise PluginError(f"{plugin} is broken: {cause}; repair or uninstall it") from error


def import_plugins(*groups: Group) -> None:
    """Importing a plug-in's module registers the operators and layers that it defines."""
    for group in groups:
        for name in plugin_names(group):
            load_plugin(group, name)


@cache
def _entries(group: Group) -> tuple["EntryPoint", ...]:
    from importlib.metadata import entry_points  # The import alone takes longer than running a small model.

    return tuple(entry_points(group=f"armconv.{group}"))


def _named(group: Group, name: str) -> list["EntryPoint"]:
    return [entry for entry in _entries(group) if entry.name == name]
