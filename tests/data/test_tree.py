import zipfile

import pytest

from flwr_cardio.data.tree import FIRST_READ_BYTES, File


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("size", [0, 200, FIRST_READ_BYTES, FIRST_READ_BYTES + 1])
def test_a_large_file_is_read_whole_only_if_its_start_is_wanted(tmp_path, size, zipped):
    content, path = b"x" * size, tmp_path / "file"
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("member", content)
    else:
        path.write_bytes(content)
    file = File(path.as_posix(), ("member",) * zipped)
    assert file.read_if(lambda start: start.startswith(b"x")) == content
    assert file.read_if(lambda start: start.startswith(b"y")) == content[:FIRST_READ_BYTES]
