PYTHON ?= python3

.PHONY: demo test

demo: .venv/installed
	.venv/bin/panewise demo

test: .venv-test/installed
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy
	.venv-test/bin/pytest -q -n 2 --dist loadfile --durations=15

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -c constraints.txt -e .
	touch $@

.venv-test/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-test
	.venv-test/bin/pip install -q -c constraints.txt -e '.[test]'
	touch $@
