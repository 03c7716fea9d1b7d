"""Keeping compiled kernels on disk. This leans on Numba's private names, so the package asks for one minor release.

Numba's own cache looks at a kernel's file alone, and so would go on using steps and constants that an upgrade has
changed. Here an entry is one file, named after all that went into it and never after a path or a time. So releases
and copies of the package can share a folder, and nothing has to be invalidated.
"""

import fcntl
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import caching, compiler, config, serialize
from numba.core.compiler_lock import global_compiler_lock

_PACKAGE = "panewise."
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Those of Numba's settings that change the machine code.
_SETTINGS = (
    "BOUNDSCHECK",
    "DEBUGINFO_DEFAULT",
    "DISABLE_INTEL_SVML",
    "ENABLE_AVX",
    "EXTEND_VARIABLE_LIFETIMES",
    "LOOP_VECTORIZE",
    "OPT",
    "SLP_VECTORIZE",
)


@cache
def note_source(name: str) -> dict[str, bytes]:
    """The checksums of a module and of all of ours that it imports, directly or not.

    Call it while the module is being imported: by the time that a kernel runs, an upgrade may have replaced the files.
    """
    module: Any = sys.modules[name]
    named = module.__loader__.get_code(name).co_names  # has the `x` of each `from x import y`
    bound = [value.__name__ for value in vars(module).values() if isinstance(value, ModuleType)]
    checksums = {name: hashlib.sha256(module.__loader__.get_data(module.__file__)).digest()}
    for imported in (*named, *bound):
        # A package's attributes are whichever of its modules have been loaded, by anyone.
        if imported.startswith(_PACKAGE) and imported in sys.modules and not hasattr(module, "__path__"):
            checksums |= note_source(imported)
    return checksums


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def _spelling(kind: Any) -> object:
    """Numba's name for a type leaves out the fields of a named tuple, and where its class is."""
    if isinstance(kind, numba.types.BaseNamedTuple):
        return kind.instance_class.__module__, str(kind), kind.fields, [_spelling(part) for part in kind.types]
    return str(kind)


def _folders() -> Iterator[Path]:
    """Where to look, in order. The last is the first that can be written to, if any can."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = [Path(__file__).with_name("__pycache__")]
    if config.CACHE_DIR:
        folders.insert(0, Path(config.CACHE_DIR, "panewise"))
    if os.path.isabs(home):  # a user may have none
        folders.append(Path(home, "panewise", "kernels"))
    for folder in folders:
        yield folder
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return


@cache
def _announce(sequel: str) -> None:
    print(f"panewise: compiling for this machine; {sequel}", file=sys.stderr, flush=True)


class _Cache(caching.NullCache):  # type: ignore[misc]
    """Unlike Numba's, it loads without setting up the compiler, which takes a fifth of the time to start. And of
    processes that lack the same kernel, one compiles it while the others wait.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._compile = kernel, kernel.compile
        self._sources = note_source(kernel.py_func.__module__)
        self._turn = ExitStack()
        self._target: Path | None = None  # where the overload that is being compiled is to go

    def stem(self) -> str:
        function = self._kernel.py_func
        digest = _digest(
            sorted(self._sources.items()),
            (sys.implementation.cache_tag, sys.abiflags, numba.__version__, llvmlite.__version__, np.__version__),
            self._kernel.targetctx.codegen().magic_tuple(),
            sorted(self._kernel.targetoptions.items()),
            [getattr(config, name) for name in _SETTINGS],
        )
        return f"{function.__module__}.{function.__name__}-{digest}"

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, self._turn:  # the turn ends even if compiling is interrupted
            return self._compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = f"{self.stem()}-{_digest(*map(_spelling, signature))}.kernel"
        for folder in _folders():
            if loaded := _load(folder / name, context):
                return loaded
        path, self._target = folder / name, None
        try:
            lock = self._turn.enter_context(path.with_suffix(".lock").open("ab"))
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            _announce("set NUMBA_CACHE_DIR to a folder that can be written to, and this is done only once")
            return None
        self._turn.callback(path.with_suffix(".lock").unlink, missing_ok=True)
        if loaded := _load(path, context):
            return loaded
        _announce("later runs will start at once")
        self._target = path
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if self._target is None or compiled.library.has_dynamic_globals:  # those are addresses in this process
            return
        data = serialize.dumps(_without_bitcode(compiled))
        draft = self._target.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):  # a full disk costs the next run some seconds, and this one nothing
            try:
                draft.write_bytes(hashlib.sha256(data).digest() + data)
                draft.replace(self._target)
            finally:
                draft.unlink(missing_ok=True)


def _without_bitcode(compiled: Any) -> tuple[Any, ...]:
    """Numba keeps it so that other functions can inline this one. No kernel calls another, and it is slow to load.

    In its place goes a module that only names the entry point, since Numba looks there for what the code defines.
    """
    (name, kind, (machine_code, _)), *rest = compiled._reduce()
    entry = f'define void @"{compiled.fndesc.llvm_cpython_wrapper_name}"() {{ ret void }}'
    return (name, kind, (machine_code, llvmlite.binding.parse_assembly(entry).as_bitcode())), *rest


def _load(path: Path, context: Any) -> Any:
    """The entry, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, data = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if hashlib.sha256(data).digest() != checksum:
        return None
    return compiler.CompileResult._rebuild(context, *pickle.loads(data))


def keep_on_disk(kernel: Any) -> None:
    kernel._cache = _Cache(kernel)
    kernel.compile = kernel._cache.compile


def is_yet_to_be_kept(kernel: Any) -> bool:
    """Whether compiling it in another process would spare this one the work."""
    folders, pattern = list(_folders()), f"{kernel._cache.stem()}-*.kernel"
    return os.access(folders[-1], os.W_OK) and not any(any(folder.glob(pattern)) for folder in folders)
