"""Keeping kernels' machine code on disk.

Numba's own cache looks at a kernel's file alone, and so would go on using steps and constants that an upgrade has
changed. Here an entry is one file, named after all that went into it and never after a path or a time. So releases
and copies of the package can share a folder, and nothing has to be invalidated.
"""

import fcntl
import hashlib
import importlib.resources
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm

from panewise.kernels.jit.loading import Kind

_PACKAGE = "panewise."
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Those of Numba's settings that change the machine code.
_SETTINGS = (
    "NUMBA_BOUNDSCHECK",
    "NUMBA_CPU_FEATURES",
    "NUMBA_CPU_NAME",
    "NUMBA_DEBUGINFO",
    "NUMBA_ENABLE_AVX",
    "NUMBA_EXTEND_VARIABLE_LIFETIMES",
    "NUMBA_LOOP_VECTORIZE",
    "NUMBA_OPT",
    "NUMBA_SLP_VECTORIZE",
)


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:20]


def _compiler() -> str:
    """Stands for all that turns source into machine code. Numba's version is read without importing it."""
    numba: Any = importlib.util.find_spec("numba")
    own = importlib.resources.files("panewise.kernels.jit").iterdir()
    return _digest(
        Path(numba.origin).with_name("_version.py").read_bytes(),
        sorted(source.read_bytes() for source in own if source.name.endswith(".py")),
        (sys.implementation.cache_tag, sys.abiflags, llvmlite.__version__, np.__version__),
        (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()),
    )


_COMPILER = _compiler()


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


def _stem(kernel: Callable[..., Any]) -> str:
    digest = _digest(_COMPILER, sorted(note_source(kernel.__module__).items()), [*map(os.environ.get, _SETTINGS)])
    return f"{kernel.__module__}.{kernel.__name__}-{digest}"


def _folders() -> Iterator[Path]:
    """Where to look, in order. The last is the first that can be written to, if any can."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folders = [Path(__file__).parent.with_name("__pycache__")]
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        folders.insert(0, Path(chosen, "panewise"))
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


def fetch(kernel: Callable[..., Any], arguments: Kind, compile_for: Callable[[Kind], bytes]) -> bytes:
    """A kernel's machine code. Of processes that lack it, one compiles it while the others wait."""
    name = f"{_stem(kernel)}-{_digest(arguments)}.kernel"
    for folder in _folders():
        if machine_code := _read(folder / name):
            return machine_code
    path = folder / name
    with ExitStack() as turn:
        try:
            fcntl.flock(turn.enter_context(path.with_suffix(".lock").open("ab")), fcntl.LOCK_EX)
        except OSError:
            _announce("set NUMBA_CACHE_DIR to a folder that can be written to, and this is done only once")
            return compile_for(arguments)
        turn.callback(path.with_suffix(".lock").unlink, missing_ok=True)
        if machine_code := _read(path):
            return machine_code
        _announce("later runs will start at once")
        machine_code = compile_for(arguments)
        _write(path, machine_code)
        return machine_code


def _write(path: Path, machine_code: bytes) -> None:
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    with suppress(OSError):  # a full disk costs the next run some seconds, and this one nothing
        try:
            draft.write_bytes(hashlib.sha256(machine_code).digest() + machine_code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _read(path: Path) -> bytes | None:
    """The entry, or None if it is missing or damaged."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, machine_code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return machine_code if hashlib.sha256(machine_code).digest() == checksum else None


def is_yet_to_be_kept(kernel: Callable[..., Any]) -> bool:
    """Whether compiling it in another process would spare this one the work."""
    folders, pattern = list(_folders()), f"{_stem(kernel)}-*.kernel"
    return os.access(folders[-1], os.W_OK) and not any(any(folder.glob(pattern)) for folder in folders)
