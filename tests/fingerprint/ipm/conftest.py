import pytest

from rankwatch.fingerprint.ipm.reading import read_log
from rigs.service import FIXTURES


@pytest.fixture(scope="session")
def sample():
    return lambda name: (FIXTURES / "ipm" / name).read_bytes()


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads bytes as a file whose name says nothing about them."""
    path = tmp_path_factory.mktemp("ipm") / "some-file"

    def read(content):
        path.unlink(missing_ok=True)  # ext4 flushes a file that is overwritten
        path.write_bytes(content)
        return read_log(path)

    return read
