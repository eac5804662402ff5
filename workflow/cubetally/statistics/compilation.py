"""Compiles a Python loop with Numba, and caches the machine code so that later processes need not import Numba.

Every job is a new process, so the time to its first kernel counts. For a weighted mean, that is 0.03 s of CPU time
from this cache, against 0.5 s and 50 MB more from Numba's own cache, and 0.8 s and 80 MB more without any.

Taking the machine code out of Numba relies on its internals. Where that fails, the loop is compiled through Numba's
public interface instead, in each process anew. There is no `fastmath`, so both ways, and all processors, give the same
bits.
"""

import ctypes
import hashlib
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from cubetally.system.scratch import cache_folder, private_folder

ENTRY = "kernel"  # the function's name in the machine code
DIGEST_BYTES = 32
# Of Numba's environment variables, those that cannot change the code that it makes.
NEUTRAL_VARIABLES = ("NUMBA_CACHE_DIR", "NUMBA_DISABLE_JIT", "NUMBA_NUM_THREADS", "NUMBA_THREADING_LAYER")

Dtypes = tuple[np.dtype | None, ...]  # of a loop's arguments; None for an integer
_LOCK = threading.Lock()


def call(build: Callable[..., Callable], settings: tuple[Hashable, ...], *arguments: np.ndarray | int) -> None:
    """Compiles the function `build(*settings)`, and runs it on `arguments` without the GIL.

    The function sees each array as a bare pointer to its first element. It may call the functions among the settings,
    and must neither allocate nor raise.
    """
    dtypes = tuple(each.dtype if isinstance(each, np.ndarray) else None for each in arguments)
    with _LOCK:
        function, _owner = _native_function(build, settings, dtypes)
    function(*(each.ctypes.data if isinstance(each, np.ndarray) else each for each in arguments))


@cache
def _native_function(build: Callable, settings: tuple, dtypes: Dtypes) -> tuple[Callable, object]:
    """The function, and the object that owns its memory."""
    try:
        address, owner = _through_cache(build, settings, dtypes)
    except Exception as error:  # a change in Numba or llvmlite may raise anything
        owner = _compile(build, settings, dtypes, {}, {})  # a fault in the loop itself is raised here
        address = owner.address
        warnings.warn(
            f"compiled kernels cannot be cached, so each process compiles its own ({type(error).__name__}: {error}). "
            "Results are not affected.",
            RuntimeWarning,
            stacklevel=1,
        )
    prototype = ctypes.CFUNCTYPE(None, *(ctypes.c_int64 if dtype is None else ctypes.c_void_p for dtype in dtypes))
    return prototype(address), owner


def _compile(build: Callable, settings: tuple, dtypes: Dtypes, options: dict, inner_options: dict) -> Any:
    """The loop as a Numba `cfunc`. `inner_options` are added for the functions that it calls."""
    import numba

    config: Any = numba.config
    options = {"error_model": "numpy", "forceinline": True, **options}
    types = (numba.int64 if dtype is None else numba.types.CPointer(numba.from_dtype(dtype)) for dtype in dtypes)
    # Python cannot index bare pointers, so this switch is ignored here, and put back for the user's own code.
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        jit = numba.njit(**options, **inner_options)
        function = build(*(jit(each) if isinstance(each, FunctionType) else each for each in settings))
        return numba.cfunc(numba.void(*types), **options)(function)
    finally:
        config.DISABLE_JIT = was_disabled


def _through_cache(build: Callable, settings: tuple, dtypes: Dtypes) -> tuple[int, Any]:
    """The address of the loop's machine code, which is loaded with llvmlite alone, and the owner of its memory."""
    import llvmlite
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), ""
    with suppress(RuntimeError):  # LLVM cannot list the features of every processor
        processor = processor[0], llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(*processor, opt=3, jit=True)
    key = cache_key(build, settings, dtypes, (llvmlite.__version__, machine.triple, processor))
    cached = load(key)
    code = cached or _machine_code(build, settings, dtypes, machine)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(ENTRY)):
        raise LookupError("the machine code has no entry point")
    if not cached:
        save(key, code)
    return address, engine


def _machine_code(build: Callable, settings: tuple, dtypes: Dtypes, machine: Any) -> bytes:
    """An object file with the loop, which calls nothing of Numba's or Python's."""
    import llvmlite.binding as llvm

    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = _compile(build, settings, dtypes, {"_nrt": False}, no_wrappers)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = ENTRY
    if any(each.is_declaration and not each.name.startswith("llvm.") for each in module.functions):
        raise NotImplementedError("the machine code needs Numba to run")
    return machine.emit_object(module)


def cache_key(build: Callable, settings: tuple, dtypes: Dtypes, platform: tuple) -> str:
    """A file name that changes with anything that could change the loop's machine code."""
    switches = sorted(
        item for item in os.environ.items() if item[0].startswith("NUMBA_") and item[0] not in NEUTRAL_VARIABLES
    )
    recipe = [_fingerprint((_machine_code, build, settings)), dtypes, platform, sys.implementation.cache_tag, switches]
    return f"kernel-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}"


def _fingerprint(thing: object, names: tuple[str, ...] = (), within: tuple[object, ...] = ()) -> object:
    """Plain data that describes a function's bytecode and every value that Numba would freeze into it.

    Of a module, only the attributes in `names` count. `within` holds the functions and modules being described.
    """
    if isinstance(thing, FunctionType | ModuleType) and any(thing is outer for outer in within):
        return thing.__name__
    if isinstance(thing, FunctionType):
        names = _names_in(thing.__code__)
        used = tuple((name, thing.__globals__[name]) for name in names if name in thing.__globals__)
        enclosed = tuple(cell.cell_contents for cell in thing.__closure__ or ())
        return _fingerprint((thing.__code__, thing.__defaults__, enclosed, used), names, (*within, thing))
    if isinstance(thing, ModuleType):
        is_library = thing.__name__.partition(".")[0] in ("numpy", *sys.stdlib_module_names)
        used = () if is_library else tuple((name, vars(thing)[name]) for name in names if name in vars(thing))
        return thing.__name__, _fingerprint(used, names, (*within, thing))
    if isinstance(thing, CodeType):
        variables = thing.co_argcount, thing.co_varnames, thing.co_freevars, thing.co_cellvars
        return thing.co_code, thing.co_names, variables, _fingerprint(thing.co_consts)
    if isinstance(thing, tuple):
        return [_fingerprint(each, names, within) for each in thing]
    if isinstance(thing, np.ndarray | np.generic):
        return thing.dtype.str, thing.shape, thing.tobytes()
    return sorted(map(repr, thing)) if isinstance(thing, frozenset) else thing


def _names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that are named in the code, or in the functions that it defines."""
    inner = (name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names_in(constant))
    return tuple(dict.fromkeys([*code.co_names, *inner]))


def load(key: str) -> bytes | None:
    """The cached machine code, or None if no folder holds an intact copy."""
    for folder in _folders():
        with suppress(OSError):
            content = (folder / key).read_bytes()
            code = content[DIGEST_BYTES:]
            if content[:DIGEST_BYTES] == _digest(key, code):  # false too while another job is writing it
                return code
    return None


def save(key: str, code: bytes) -> None:
    """Caches machine code, behind a checksum, in the first folder that can be written, if any."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / key).write_bytes(_digest(key, code) + code)
            return


def _folders() -> Iterator[Path]:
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
