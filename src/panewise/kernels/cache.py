"""Keeping compiled kernels on disk. This leans on Numba's private names, so the package asks for one minor release."""

import fcntl
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching


@cache
def _announce(sequel: str) -> None:
    print(f"panewise: compiling for this machine; {sequel}", file=sys.stderr, flush=True)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """Unlike Numba's, it loads without setting up the compiler, which takes a fifth of the time to start. And of
    processes that lack the same kernel, one compiles it while the others wait.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._turn = ExitStack()
        with self._guard_against_spurious_io_errors():
            if loaded := self._load_overload(signature, context):
                return loaded
            _announce("later runs will start at once")
            self._impl.locator.ensure_cache_path()
            lock = self._turn.enter_context(Path(self.cache_path, f"{self._impl.filename_base}.lock").open("ab"))  # noqa: SIM115
            fcntl.flock(lock, fcntl.LOCK_EX)
            if loaded := self._load_overload(signature, context):
                self._turn.close()
            return loaded

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with self._turn:
            super().save_overload(signature, compiled)


class _NoCache(caching.NullCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce("set NUMBA_CACHE_DIR to a folder that can be written to, and this is done only once")


def keep_on_disk(kernel: Any) -> None:
    try:
        kernel._cache = _Cache(kernel.py_func)
    except RuntimeError:  # neither the package's folder nor the user's home can be written to
        kernel._cache = _NoCache()


def is_yet_to_be_kept(kernel: Any) -> bool:
    return isinstance(kernel._cache, _Cache) and not kernel._cache._cache_file._load_index()
