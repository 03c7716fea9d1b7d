"""Compiled kernels on disk, in copies of the package that are upgraded, damaged and locked."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import panewise

# The kernel gets its constant through a step, which gets it from a third module.
MODULES = {
    "constants": "SCALE = 2\n",
    "steps": """
from panewise.kernels.constants import SCALE
from panewise.kernels.jit import step

@step
def scaled(number):
    return number * SCALE
""",
    "loops": """
from panewise.kernels import steps
from panewise.kernels.jit import kernel

@kernel
def run(number):
    return steps.scaled(number)
""",
}


def install(folder):
    kernels = folder / "panewise" / "kernels"
    shutil.copytree(Path(panewise.__file__).parent / "kernels", kernels, ignore=shutil.ignore_patterns("__pycache__"))
    (kernels.parent / "__init__.py").touch()
    for name, source in MODULES.items():
        (kernels / f"{name}.py").write_text(source)
    return kernels


def run(kernels, before="", **environment):
    """The kernel's answer for 10, and whether it had to be compiled."""
    root = kernels.parent.parent
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment = inherited | {"XDG_CACHE_HOME": str(root / "home")} | environment
    command = [sys.executable, "-B", "-c", f"from panewise.kernels.loops import run\n{before}\nprint(run(10))"]
    done = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return int(done.stdout), "compiling" in done.stderr


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    kernels = install(tmp_path_factory.mktemp("warm"))
    assert run(kernels) == (20, True)
    return kernels


@pytest.fixture
def kernels(warm, tmp_path):
    """A copy, with its cache, at another path."""
    return shutil.copytree(warm.parent, tmp_path / "panewise", copy_function=shutil.copy) / "kernels"


def test_paths_times_and_unrelated_kernels_cost_no_compiling(kernels):
    (kernels / "other.py").write_text(MODULES["loops"])
    (kernels / "tape.py").write_text("")
    assert run(kernels, before="import panewise.kernels.other") == (20, False)


def test_a_kept_kernel_runs_without_numba(kernels):
    assert run(kernels, before="import sys; run(1); assert 'numba' not in sys.modules") == (20, False)


def test_an_upgrade_of_the_compiler_is_noticed(kernels):
    with (kernels / "jit" / "entry.py").open("a") as source:
        source.write("# changed")
    assert run(kernels) == (20, True)


def test_an_upgrade_of_a_module_that_is_imported_indirectly_is_noticed(kernels):
    (kernels / "constants.py").write_text("SCALE = 3\n")
    assert run(kernels) == (30, True)


def test_a_job_that_runs_through_an_upgrade_leaves_no_old_code_under_the_new_name(kernels):
    shutil.rmtree(kernels / "__pycache__")
    assert run(kernels, before="open('panewise/kernels/constants.py', 'w').write('SCALE = 3')") == (20, True)
    assert run(kernels) == (30, True)


def test_bounds_checks_have_entries_of_their_own(kernels):
    assert run(kernels, NUMBA_BOUNDSCHECK="1") == (20, True)
    assert len(list(kernels.glob("__pycache__/*.kernel"))) == 2


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:900] + bytes(64) + data[964:-1] + b"?"])
def test_a_damaged_entry_is_replaced(kernels, damage):
    (entry,) = kernels.glob("__pycache__/*.kernel")
    entry.write_bytes(damage(entry.read_bytes()))
    assert [run(kernels), run(kernels)] == [(20, True), (20, False)]


def test_a_warm_cache_is_used_though_it_cannot_be_written_to(kernels):
    # Modes do not bind root, so the folder is also checked for having been left alone.
    folder = kernels / "__pycache__"
    folder.chmod(0o555)
    changed = folder.stat().st_mtime_ns
    assert run(kernels) == (20, False)
    assert folder.stat().st_mtime_ns == changed
    assert not (kernels.parent.parent / "home").exists()
    folder.chmod(0o755)


def test_kernels_run_with_nowhere_to_keep_them(kernels):
    shutil.rmtree(kernels / "__pycache__")
    for blocked in (kernels / "__pycache__", kernels.parent.parent / "home"):
        blocked.touch()
    assert run(kernels) == (20, True)
