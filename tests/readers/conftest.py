import pytest

from factorkit.panel.readers import delimited, gathering


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes under a name, exactly as given."""

    def save(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few hundred rows cross many blocks."""
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 2048)
    monkeypatch.setattr(gathering, "ROWS_TO_TRUST", 200)
    monkeypatch.setattr(delimited, "CHARACTERS_PER_COLUMN", 1)
    monkeypatch.setattr(delimited, "FOOTER_CHARACTERS", 256)
