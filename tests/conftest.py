import os
import tempfile

import pytest

pytest.register_assert_rewrite("support")

# Rejects that a test does not ask for must not end up in the user's state folder.
_STATE = tempfile.TemporaryDirectory(prefix="panewise-state-")
os.environ["XDG_STATE_HOME"] = _STATE.name
