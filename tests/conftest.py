import hashlib
import os
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

# Kernels run with bounds checks, from a cache that a change to any of them replaces.
_ROOT = Path(__file__).resolve().parent.parent
_KERNELS = b"".join(path.read_bytes() for path in sorted(_ROOT.glob("src/panewise/kernels/**/*.py")))
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(_ROOT / ".cache" / "kernels" / hashlib.sha256(_KERNELS).hexdigest()[:16])

# Rejects that a test does not ask for must not end up in the user's state folder.
_STATE = tempfile.TemporaryDirectory(prefix="panewise-state-")
os.environ["XDG_STATE_HOME"] = _STATE.name
