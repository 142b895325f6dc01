import os
import stat

import pytest

from fqtool.core.base.errors import InputError
from fqtool.core.base.files import check_output, reading, write_file, writing

posix = pytest.mark.skipif(os.name != "posix", reason="needs links and modes")


@pytest.mark.parametrize(("error", "raised"), [(KeyboardInterrupt, None), (OSError(28, "No space left"), InputError)])
def test_a_write_that_fails_leaves_no_trace(error, raised, tmp_path):
    def write_half():
        with writing(tmp_path / "out") as file:
            file.write(b"half")
            assert (tmp_path / "out").read_bytes() == b"old"
            raise error

    (tmp_path / "out").write_bytes(b"old")
    with pytest.raises(raised or error):
        write_half()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out": b"old"}


@pytest.mark.parametrize("name", ["new/folder/out", "é" * 120])
def test_missing_folders_and_long_names_are_fine(name, tmp_path):
    write_file(tmp_path / name, "é\udcff")
    assert (tmp_path / name).read_text("utf-8") == "é\\udcff"


@posix
def test_a_link_and_a_mode_survive(tmp_path):
    (tmp_path / "real").write_bytes(b"old")
    (tmp_path / "real").chmod(0o640)
    (tmp_path / "link").symlink_to("real")
    write_file(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "real").read_bytes(), stat.S_IMODE((tmp_path / "real").stat().st_mode)) == (b"new", 0o640)


@posix
def test_an_input_is_recognised_by_any_of_its_names(tmp_path):
    real = tmp_path / "real"
    real.touch()
    (tmp_path / "soft").symlink_to(real)
    (tmp_path / "hard").hardlink_to(real)
    for given in (real, tmp_path / "soft", str(tmp_path / "hard"), [real], f"{real}:function"):
        with pytest.raises(InputError, match="also an input"):
            check_output(real, None, given)
    check_output(real, None, b"content", tmp_path / "other", "\0", "x" * 5000, [[1.0]])


@pytest.mark.parametrize("name", [".", "file/out", "x" * 300])
def test_an_impossible_output_is_refused_at_once(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"folder|cannot write"):
        check_output(tmp_path / name)


@pytest.mark.parametrize(("name", "message"), [("none", "does not exist"), (".", "is a folder"), ("x" * 300, "xxx")])
def test_an_unreadable_input_is_named(name, message, tmp_path):
    with pytest.raises(InputError, match=message), reading(tmp_path / name):
        pass
