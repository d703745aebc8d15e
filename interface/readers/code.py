"""A user's function, found from `module:function` or `path/file.py:function`."""

import sys
from collections.abc import Callable
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from backproof.impl.protection import protect
from backproof.impl.pulse import users_code
from backproof.theory.errors import InputError, suggestion


def load_function(spec: str) -> Callable[..., Any]:
    found = load_object(spec)
    if not callable(found):
        raise InputError(f"{spec} is of type {type(found).__name__}, and cannot be called. Name a function.")
    function: Callable[..., Any] = found
    return function


def load_object(spec: str) -> Any:
    """Import the module or run the file, as Python would. The name may be dotted, as in `Model.forward`."""
    place, _, name = (part.strip() for part in spec.rpartition(":"))
    if not place or not name:
        raise InputError(
            f"{spec!r} does not name a function. Write module:function or path/file.py:function."
        )
    found: Any = load_module(place)
    for attribute in name.split("."):
        if not hasattr(found, attribute):
            public = [
                known for known in dir(found) if callable(getattr(found, known, None)) and known[0] != "_"
            ]
            advice = suggestion(attribute, public) if public else "Define it there."
            raise InputError(f"{place} has no {name!r}. {advice}")
        found = getattr(found, attribute)
    return found


def load_module(place: str) -> ModuleType:
    path = Path(place).expanduser().resolve() if place.endswith(".py") else None
    if path and not path.is_file():
        raise InputError(f"There is no file {place}. Give its path from the current folder.")
    # The folders stay on the path, since the function may import its neighbours when it is called.
    for folder in (Path.cwd(), *([path.parent] if path else [])):
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    invalidate_caches()
    try:
        with users_code(f"Importing {place}", timed=False):
            module = _run(path) if path else import_module(place)
    except InputError:
        raise
    except Exception as error:
        if not path and isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}."):
            raise InputError(
                f"There is no module {place!r}. Install it, or give a file as path/file.py:function."
            ) from None
        raise InputError(
            f"Importing {place} raised {type(error).__name__}: {error}. Make it import cleanly."
        ) from error
    if source := getattr(module, "__file__", None):
        protect(source)
    return module


def _run(path: Path) -> ModuleType:
    """Import a file once, as a module named after it. If that name is taken, the folder is added to it."""
    for name in (path.stem, f"{path.stem}@{path.parent}"):
        if name not in sys.modules:
            break
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
