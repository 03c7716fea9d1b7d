"""A job in a container, on a Mac, or behind a reader that has stopped reading."""

import errno
import fcntl
import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.command import QUERY, launch
from support.delivering import opened
from support.servers import wait_for

from panewise import PanewiseError, Tumbling, agg, read
from panewise.plan.endpoints import Control
from panewise.runtime.resources import usable_cores, usable_memory

LATE = [{"ts": 1_700_000_100}, {"ts": 1_700_000_000}]
MB = 1 << 20


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counts():
    return read(LATE, time="ts", watermark="0s").window(Tumbling("10s")).aggregate(n=agg.count())


@pytest.mark.parametrize(
    ("membership", "files", "cores", "memory"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 512 * MB}, 3, 512 * MB),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max", "memory.high": 64 * MB}, 48, 64 * MB),
        (
            "0::/pods/one",
            {"pods/cpu.max": "5000 100000", "pods/one/cpu.max": "400000 100000", "pods/memory.max": 99 * MB},
            1,
            99 * MB,
        ),
        (
            "4:memory:/docker/c1\n2:cpu,cpuacct:/docker/c1\n1:name=systemd:/\n0::/",
            {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 50000, "memory/memory.limit_in_bytes": 80 * MB},
            4,
            80 * MB,
        ),
        (
            "4:memory:/job\n2:cpu:/job",
            {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 100, "memory/job/memory.limit_in_bytes": MB},
            48,
            MB,
        ),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, 48, None),
        ("", {}, 48, None),
    ],
)
def test_control_groups_limit_cores_and_memory(membership, files, cores, memory, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(48)), raising=False)
    for name, value in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{n}": v for n, v in files.items()}}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{value}\n".lstrip())
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    assert (usable_cores(tmp_path), usable_memory(tmp_path)) == (cores, memory or machine)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinity")
def test_threads_follow_affinity():
    program = """import os, panewise
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(panewise.read(time="ts").settings.threads)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1\n"


@pytest.fixture
def homeless(monkeypatch):
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setenv("HOME", os.devnull)


def test_without_a_home_rejects_go_to_a_private_temporary_file(homeless, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept = counts().write("out.csv").rejects_file
    assert json.loads(kept.read_text())["row"] == LATE[1]
    assert kept.is_relative_to(tmp_path)
    assert not kept.stat().st_mode & 0o077
    assert str(kept) in capsys.readouterr().err


def test_with_nowhere_to_write_rejects_go_to_standard_error(homeless, monkeypatch, capsys):
    with monkeypatch.context() as inside:
        inside.setattr(tempfile, "tempdir", os.devnull)
        assert [row["n"] for row in counts()] == [1]
    assert json.dumps(LATE[1]) in capsys.readouterr().err


@pytest.mark.parametrize("answer", [None, errno.ENOTSUP, errno.EIO])
def test_a_mac_is_asked_to_flush_its_drive(answer, monkeypatch):
    expected, full, plain = list(counts()), [], []

    def control(descriptor, command):
        full.append(command)
        if answer:
            raise OSError(answer, os.strerror(answer))

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", plain.append)
    if answer == errno.EIO:
        with pytest.raises(PanewiseError, match="Cannot write a checkpoint"):
            list(counts().configure(checkpoint="saved"))
    else:
        assert list(counts().configure(checkpoint="saved")) == expected
    assert set(full) == {51}
    assert len(plain) == (len(full) if answer == errno.ENOTSUP else 0)


@pytest.mark.parametrize(("checkpoint", "shared"), [((), False), ((), True), (("--checkpoint", "saved"), False)])
def test_sigterm_stops_a_job_whose_standard_output_is_blocked(checkpoint, shared):
    keys = 20_000
    Path("in.csv").write_text("ts,k\n" + "".join(f"1700000000,{key}\n" for key in range(keys)) + "1700000100,0\n")
    arguments = ["sql", QUERY, "--table", "t=in.csv?follow=true", "--watermark", "0s", *checkpoint]
    reader, writer = os.pipe()
    with launch(*arguments, stdout=writer, stderr=writer if shared else subprocess.PIPE) as job:
        try:
            wait_for(lambda: not select.select([], [writer], [], 0)[1], "a full pipe")
            job.terminate()
            assert job.wait(60) == 1
            assert shared or "before the reader had taken all results" in job.stderr.read()
        finally:
            job.kill()
            os.close(reader)
            os.close(writer)
    if checkpoint:
        with launch(*arguments) as job:
            assert len({json.loads(job.stdout.readline())["k"] for _ in range(keys)}) == keys
            job.terminate()
            assert job.wait(60) == 0


def test_a_stop_ends_the_wait_for_a_pipes_reader():
    os.mkfifo("results")
    control = Control()
    control.stop.set()
    with pytest.raises(PanewiseError, match="before the pipe had a reader"), opened("results", control=control):
        pass
