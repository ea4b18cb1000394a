"""A cached property for objects that the threads of a pass share."""

import functools
import threading
from typing import Any


class LockedCachedProperty[Value](functools.cached_property[Value]):
    """A `cached_property` whose value is computed by one thread while the others wait for it."""

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Any:
        if instance is None:
            return self
        with vars(instance).setdefault(f"_{self.attrname}_lock", threading.Lock()):
            return super().__get__(instance, owner)
