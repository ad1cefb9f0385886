"""The components that a recipe can name."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

_Component = TypeVar("_Component", bound=Callable[..., Any])
_components: dict[str, Callable[..., Any]] = {}


def register(component: _Component) -> _Component:
    """Makes a class or function available to recipes as `!ItsName`."""
    _components[component.__name__] = component
    return component


def registered() -> Mapping[str, Callable[..., Any]]:
    """Every registered class and function, by tag."""
    return _components
