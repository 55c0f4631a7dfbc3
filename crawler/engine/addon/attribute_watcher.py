"""Detects changes to a spider's or pipeline's in-memory state, which a restart would lose."""

import sys
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from queue import Queue
from types import SimpleNamespace
from typing import Any

from scrapy import Item

from webatlas.crawler.fleet.process_registry import StateChange

_CONTAINER_TYPES = (list, dict, set, deque, bytearray)


class AttributeWatcher:
    """Compares the containers and namespaces that are reachable from its roots with copies.

    It follows only objects of the project's own classes, since a library's objects, such as
    connections and caches, change without affecting the crawl.
    """

    def __init__(self, project_packages: Container[str]) -> None:
        self.change = StateChange.NONE  # the most severe so far
        self.changed_name = ""
        self._project_packages = project_packages
        self._visited_ids: set[int] = set()
        self._containers: list[tuple[str, Any, Any]] = []  # name, container and shallow copy
        self._namespaces: list[tuple[Mapping[str, Any], dict[str, Any], Container[str]]] = []

    def exclude_value(self, value: object) -> None:
        self._visited_ids.add(id(value))

    def watch_object(self, instance: object, ignored_names: Iterable[str] = ()) -> None:
        """Watch the attributes of `instance` and its classes, and the globals of their modules."""
        self.exclude_value(instance)
        bases = type(instance).__mro__
        cached_names = (
            name for c in bases for name, v in vars(c).items() if isinstance(v, cached_property)
        )
        ignored_names = {*ignored_names, *cached_names}
        classes = list(filter(self.is_project_class, bases))
        modules = [sys.modules[c.__module__] for c in classes if c.__module__ in sys.modules]
        for owner in (instance, *classes, *modules):
            namespace = getattr(owner, "__dict__", {})
            variables = _get_variables(namespace, ignored_names)
            self._namespaces.append((namespace, variables, ignored_names))
            for name, value in variables.items():
                self.watch_value(name, value)

    def watch_value(self, name: str, root: object) -> None:
        values: list[Any] = [root]
        while values:
            value = values.pop()
            if isinstance(value, str | int | float | None) or id(value) in self._visited_ids:
                continue
            self._visited_ids.add(id(value))
            if isinstance(value, _CONTAINER_TYPES):
                self._containers.append((name, value, _copy_container(value)))
            if isinstance(value, dict):
                values += value.values()
            elif isinstance(value, list | tuple | deque):
                values += value
            elif isinstance(value, Iterator):  # such as a generator or a file
                self._record_change(name, StateChange.MINOR)  # Its position cannot be compared.
            elif isinstance(value, Queue | SimpleNamespace | Item) or (
                self.is_project_class(type(value)) and hasattr(value, "__dict__")
            ):
                values.append(vars(value))

    def is_project_class(self, value_type: type) -> bool:
        return str(value_type.__module__).partition(".")[0] in self._project_packages

    def detect_change(self) -> StateChange:
        if self.change is not StateChange.MAJOR:
            for namespace, variables, ignored_names in self._namespaces:
                self._compare_values("", _get_variables(namespace, ignored_names), variables)
            for name, container, copy in self._containers:
                self._compare_values(name, container, copy)
        return self.change

    def _compare_values(self, name: str, current: Any, original: Any) -> None:
        if _is_equal(current, original):
            return
        if isinstance(current, dict) and current.keys() >= original.keys():
            for key, value in current.items():
                if key not in original or not _is_equal(value, original[key]):
                    is_scalar = isinstance(value, int | float | str | None)
                    change = StateChange.MINOR if is_scalar else StateChange.MAJOR
                    self._record_change(name or key, change)
        elif isinstance(current, set) and current > original:
            self._record_change(name, StateChange.MINOR)
        else:
            self._record_change(name, StateChange.MAJOR)

    def _record_change(self, name: str, change: StateChange) -> None:
        if change > self.change:
            self.change, self.changed_name = change, name


def _get_variables(namespace: Mapping[str, Any], ignored_names: Container[str]) -> dict[str, Any]:
    return {
        name: value
        for name, value in namespace.items()
        if not name.startswith("__") and name not in ignored_names
    }


def _copy_container(container: Any) -> Any:
    return next(base for base in _CONTAINER_TYPES if isinstance(container, base))(container)


def _is_equal(first: object, second: object) -> bool:
    with suppress(Exception):  # Comparing NumPy arrays raises an exception, for example.
        return first is second or bool(first == second)
    return False
