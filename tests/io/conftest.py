import pytest

from pcclass.errors import ReadError
from pcclass.io import read_clouds
from pcclass.runtime import limits


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def refusal(write):
    """The one line with which a file is refused."""

    def refusal(name, content):
        with pytest.raises(ReadError) as caught:
            list(read_clouds(write(name, content), 100))
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal


@pytest.fixture(params=["whole", "in blocks"])
def any_block_size(request, monkeypatch):
    """Small blocks put a boundary inside every structure, as a large file does."""
    if request.param == "in blocks":
        monkeypatch.setattr(limits, "BLOCK_BYTES", 701)
        monkeypatch.setattr(limits, "BLOCK_ROWS", 31)
