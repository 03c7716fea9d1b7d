import pytest

from panewise.connectors.formats import cutter


@pytest.fixture
def saved(tmp_path):
    def save(content, name="in.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def block(monkeypatch):
    """Sets how many bytes of a file are read at a time."""
    return lambda size: monkeypatch.setattr(cutter, "BLOCK", size)
