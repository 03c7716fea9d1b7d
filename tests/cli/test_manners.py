import json
import os
import pty
import signal
import socket
import subprocess
import sys

import pytest
from support.command import QUERY, launch, panewise, rows_in, said
from support.servers import free_port


@pytest.fixture(autouse=True)
def events(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("ts,k\n1700000001,a\n1700000025,b\n1700000002,late\n")


def test_results_go_to_standard_output_and_the_summary_to_standard_error(tmp_path):
    done = panewise("sql", QUERY, "--table", "t=t.csv", "--watermark", "1s", "--rejects", "late.jsonl")
    assert [row["k"] for row in rows_in(done.stdout)] == ["a", "b"]
    assert "3 rows read: 2 counted, 1 rejected (1 late; kept in late.jsonl); 2 results" in done.stderr
    [reject] = rows_in((tmp_path / "late.jsonl").read_text())
    assert (reject["reason"], reject["position"], reject["row"]["k"]) == ("late", "t.csv, line 4", "late")


def test_rejects_are_kept_and_named_even_if_nobody_asked(tmp_path):
    done = panewise(
        "sql", QUERY, "--table", "t=t.csv", "--watermark", "1s", env=os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    )
    [kept] = (tmp_path / "panewise").iterdir()
    assert str(kept) in said(done.stderr)[0]
    assert json.loads(kept.read_text())["reason"] == "late"


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ([QUERY.replace(", k", ", kk"), "--table", "t=t.csv"], "kk"),
        ([QUERY.replace("'10'", "'0'"), "--table", "t=t.csv"], "zero"),
        ([QUERY, "--table", "t=missing.csv"], "missing.csv"),
        ([QUERY, "--table", "t.csv"], "NAME=SOURCE"),
        ([QUERY, "--table", f"t=tcp://127.0.0.1:{free_port()}", "--watermark", "1s"], "127.0.0.1"),
        ([QUERY, "--table", "t=tcp://127.0.0.1:1"], "--watermark"),
        ([QUERY, "--table", "t=t.csv", "--watermark", "5"], "'5' is not a duration"),
        ([QUERY, "--table", "t=t.csv", "--format", "xml"], "xml"),
        (["-f", "missing.sql"], "missing.sql"),
    ],
)
def test_a_mistake_gets_a_short_message(arguments, told):
    done = panewise("sql", *arguments)
    assert done.returncode in (1, 2)
    assert told in done.stderr
    assert "Traceback" not in done.stderr
    assert len(done.stderr.splitlines()) < 6


def test_a_socket_gives_results_as_rows_come_and_ctrl_c_ends_cleanly():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"t=tcp://127.0.0.1:{listener.getsockname()[1]}"
        with launch("sql", QUERY, "--table", url, "--watermark", "0s") as job, listener.accept()[0] as peer:
            peer.sendall(b'{"ts": 1700000001, "k": "a"}\n{"ts": 1700000011, "k": "b"}\n')
            assert json.loads(job.stdout.readline())["k"] == "a"
            job.send_signal(signal.SIGINT)
            out, errors = job.communicate()
    assert (job.returncode, out) == (130, "")
    [summary] = said(errors)
    assert summary.startswith("panewise: 2 rows read: 1 counted, 1 still open")


def test_a_closed_pipe_ends_cleanly(tmp_path):
    (tmp_path / "t.csv").write_text("ts,k\n" + "".join(f"{1700000000 + 10 * row},a\n" for row in range(100_000)))
    with launch("sql", QUERY, "--table", "t=t.csv") as job:
        job.stdout.readline()
        job.stdout.close()
        assert (said(job.stderr.read()), job.wait()) == ([], 0)


def test_a_terminal_gets_a_progress_bar_and_a_table():
    ours, theirs = pty.openpty()
    with launch("sql", QUERY, "--table", "t=t.csv", stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        shown = b""
        while b"rows read" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert "━" in shown.decode()
    assert b"window_end " in shown


def test_options_win_over_a_python_job(tmp_path):
    (tmp_path / "job.py").write_text(
        "from panewise import *\nread('clicks', time='ts').window(Tumbling('1h')).aggregate(n=agg.count()).print()\n"
    )
    done = panewise("run", "job.py", "--table", "clicks=t.csv", "--output", "out.jsonl", "--checkpoint", "saved")
    assert (done.returncode, done.stdout) == (0, "")
    assert rows_in((tmp_path / "out.jsonl").read_text())[0]["n"] == 3
    assert (tmp_path / "saved" / "manifest.json").exists()


def test_help_loads_no_kernel():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "panewise", "sql", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--watermark" in done.stdout
    assert "panewise.kernels" not in done.stderr
