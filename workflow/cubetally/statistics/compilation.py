"""Turns a Python loop into a C function.

Numba compiles it once. Later jobs load the machine code with llvmlite alone, which takes a tenth of the time that
importing Numba and reading its own cache would. There is no `fastmath`, so every processor gives the same bits.
"""

import ctypes
import hashlib
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from cubetally.system.scratch import cache_folder, private_folder

DIGEST_BYTES = 32


def load(key: str) -> bytes | None:
    for folder in folders():
        with suppress(OSError):
            content = (folder / key).read_bytes()
            code = content[DIGEST_BYTES:]
            if content[:DIGEST_BYTES] == _digest(key, code):  # false too while another job is writing it
                return code
    return None


def save(key: str, code: bytes) -> None:
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(_digest(key, code) + code)
            return


def folders() -> Iterator[Path]:
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(chosen, "cubetally")
        return
    yield Path(__file__).with_name("__pycache__")
    home = Path(cache_folder())
    if home.is_absolute():
        yield home / "cubetally"
    with suppress(OSError):
        if temporary := private_folder(tempfile.gettempdir()):
            yield Path(temporary)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


ENTRY = "kernel"
_LOCK = threading.Lock()


def call(build: Callable[..., Callable], settings: tuple[Hashable, ...], *arguments: np.ndarray | int) -> None:
    """Run the function `build(*settings)`, which sees each array as a bare pointer to its first element.

    It may call the functions among the settings, and must neither allocate nor raise.
    """
    dtypes = tuple(each.dtype if isinstance(each, np.ndarray) else None for each in arguments)
    with _LOCK:
        function, _engine = _loaded(build, settings, dtypes)
    function(*(each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments))


@cache
def _loaded(build: Callable, settings: tuple, dtypes: tuple[np.dtype | None, ...]) -> tuple[Callable, object]:
    """The function, and the owner of its memory."""
    import llvmlite
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), ""
    with suppress(RuntimeError):  # LLVM cannot list the features of every processor
        processor = processor[0], llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*processor, opt=3, jit=True)
    recipe = [*map(_essence, (_compiled, build, *settings)), dtypes]
    platform = [sys.implementation.cache_tag, llvmlite.__version__, machine.triple, processor]
    key = f"kernel-{hashlib.sha256(repr([recipe, platform]).encode()).hexdigest()[:32]}"
    if (code := load(key)) is None:
        code = _compiled(build, settings, dtypes, machine)
        save(key, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(None, *(ctypes.c_int64 if dtype is None else ctypes.c_void_p for dtype in dtypes))
    return prototype(engine.get_function_address(ENTRY)), engine


def _compiled(build: Callable, settings: tuple, dtypes: tuple[np.dtype | None, ...], machine: Any) -> bytes:
    import llvmlite.binding as llvm
    import numba

    numba.config.DISABLE_JIT = False  # type: ignore[attr-defined]
    options: dict[str, Any] = {"error_model": "numpy", "forceinline": True, "_nrt": False}
    bare: dict[str, Any] = options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    inlined = numba.njit(**bare)
    function = build(*(inlined(each) if isinstance(each, FunctionType) else each for each in settings))
    types = (numba.int64 if dtype is None else numba.types.CPointer(numba.from_dtype(dtype)) for dtype in dtypes)
    compiled = numba.cfunc(numba.void(*types), **options)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = ENTRY
    for each in module.functions:
        if each.is_declaration and not each.name.startswith("llvm."):
            raise NotImplementedError(f"{build.__name__} needs {each.name}, which a job without Numba lacks")
    return machine.emit_object(module)


def _essence(thing: object) -> object:
    """All that decides what a function compiles to, so that a change in it is noticed."""
    if isinstance(thing, FunctionType):
        named = map(thing.__globals__.get, thing.__code__.co_names)
        return _essence(thing.__code__), [each for each in named if isinstance(each, int | float | str)]
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, [*map(_essence, thing.co_consts)]
    return thing
