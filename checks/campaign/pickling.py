"""Pickling a user's function together with the variables that it uses."""

import inspect
import io
import marshal
import sys
import sysconfig
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from backproof.impl.processes import Unsendable

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
# cloudpickle has one register of the modules that go by value.
_REGISTER = threading.Lock()


class _KeepingFileNames(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle drops the name of a function's file, without which no message could show its lines."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def pickled(value: Any, function: Any = None) -> bytes:
    """`value`, pickled together with what it uses of `function`'s module, where that is possible.

    The module may be a test or a script, which another process could not import, or should not run.
    """
    with suppress(Unsendable):
        return _dumps(value, [_home(function)], _KeepingFileNames)
    return _dumps(value, [], _KeepingFileNames)


def state_of(function: Any) -> bytes:
    """A fingerprint that changes if the function changes an outside variable, as by appending to a list."""
    with suppress(Unsendable):
        return _dumps(function, list(sys.modules.values()))
    return _dumps(function, [_home(function)])


def _home(function: Any) -> ModuleType | None:
    return _home(function.func) if isinstance(function, partial) else inspect.getmodule(function)


def _dumps(value: Any, by_value: Iterable[ModuleType | None], pickler: type = cloudpickle.Pickler) -> bytes:
    with _REGISTER, ExitStack() as stack:
        try:
            for module in {module for module in by_value if _is_users(module)}:
                if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            pickler(file := io.BytesIO()).dump(value)
            return file.getvalue()
        except Exception as error:
            raise Unsendable(f"The trainer cannot be sent to another process: {error}") from error


def _is_users(module: Any) -> bool:
    names = vars(module) if type(module) is ModuleType else {}
    file, name = names.get("__file__"), names.get("__name__", "")
    if not file or sys.modules.get(name) is not module or name.partition(".")[0] == "backproof":
        return False
    return "-packages" not in file and not file.startswith(_STANDARD_LIBRARY)
