"""Runs the examples of the manual.

A page's `python` and `sh` blocks run in order, in one empty folder. A `text` block straight after one is what it must
print. A block marked `name=FILE` is written to that file. Blocks marked `py` or `console` need a server, or never end.
"""

import re
import subprocess
from pathlib import Path

import pytest
from support.command import ENVIRONMENT

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^```(\w*)(?: name=(\S+))?\n(.*?)^```\n(?:\s*^```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if re.search("```(python|sh)\n", page.read_text())], ids=lambda page: page.name
)
def test_examples_print_what_they_show(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, file, code, shown in BLOCK.findall(page.read_text()):
        if file:
            Path(file).write_text(code)
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            printed = capsys.readouterr().out
        elif language == "sh":
            done = subprocess.run(
                ["bash", "-e", "-c", code], env=ENVIRONMENT, input="", capture_output=True, text=True, check=False
            )
            assert done.returncode == 0, done.stderr
            printed = done.stdout
        else:
            continue
        if shown:
            assert [line.rstrip() for line in printed.strip().splitlines()] == shown.strip().splitlines()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text())):
        assert (page.parent / target).exists()
