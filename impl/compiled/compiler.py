"""The decorators that mark code to be compiled, and the cache of its machine code."""

import ctypes
import hashlib
import os
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints

import numba
from llvmlite import binding
from platformdirs import user_cache_path

from backproof.impl.compiled.memory import BlockType, words
from backproof.impl.compiled.pipeline import SYMBOL, machine_code, make_callable, target
from backproof.impl.files import write_atomically
from backproof.theory.analysis.cells import Cells
from backproof.theory.errors import InputError
from backproof.theory.formulas.primitives import PRIMITIVES

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def inlined(function: F) -> F:
    """For a function that only compiled code calls."""
    make_callable(function, inline=True)
    return function


def called(function: F) -> F:
    """The same, for one that is too large to copy into each caller."""
    make_callable(function, inline=False)
    return function


class Entry(Generic[P]):
    """A compiled function that Python calls, and that runs without the GIL.

    Its annotations give the types of its arguments, as `memory.type_of` reads them. It returns nothing.
    """

    def __init__(self, function: Callable[P, None]) -> None:
        self._function = function

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> None:
        self._native(struct.pack(self._arguments.format, *words(self._arguments, arguments)))

    def load(self) -> None:
        """Get the machine code now, from the cache or by compiling it, and not at the first call."""
        self._native  # noqa: B018

    @property
    def is_ready(self) -> bool:
        """Whether a call would need no compiling."""
        return "_native" in vars(self) or self._stored is not None

    @cached_property
    def _arguments(self) -> BlockType:
        annotations = get_type_hints(self._function, include_extras=True)
        del annotations["return"]
        return BlockType(f"{self._function.__module__}.{self._function.__name__}", annotations)

    @cached_property
    def _native(self) -> Any:
        code = self._stored
        if code is None:
            code = machine_code(self._function, self._arguments)
            # With a full disk, the next process compiles again.
            with suppress(OSError, InputError):
                if path := self._path():
                    write_atomically(path, self._checksum(code) + code)
        processor = binding.Target.from_default_triple().create_target_machine(jit=True)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), processor)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        native: Any = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address(SYMBOL))
        # The engine owns the memory that the code is loaded into, and so must live as long.
        native.engine = engine
        return native

    @cached_property
    def _stored(self) -> bytes | None:
        """The code in the cache. A damaged file would crash the process, so each starts with a checksum."""
        with suppress(OSError):
            if path := self._path():
                stored = path.read_bytes()
                if stored[:_CHECKSUM_BYTES] == self._checksum(code := stored[_CHECKSUM_BYTES:]):
                    return code
        return None

    def _path(self) -> Path | None:
        folder = _cache_folder()
        return folder and folder / f"{self._arguments.name}.{self._checksum(b'').hex()[:16]}"

    def _checksum(self, code: bytes) -> bytes:
        processor = target().codegen().magic_tuple()
        key = self._arguments.name, numba.__version__, binding.llvm_version_info, processor
        return hashlib.sha256(repr(key).encode() + code).digest()


@cache
def _cache_folder() -> Path | None:
    """It is named for all that the machine code is made from, so that no edit leaves stale code in use."""
    digest, impl = hashlib.sha256(repr((list(PRIMITIVES), Cells._fields)).encode()), Path(__file__).parents[1]
    for source in sorted([*impl.glob("compiled/*.py"), *impl.glob("layered/*.py")]):
        digest.update(source.read_bytes())
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache_path("backproof")) / digest.hexdigest()[:16]
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK | os.X_OK) else None
