import pytest
from hypothesis import given, strategies as st

from fqtool.core.base import documents
from fqtool.core.base.choices import Mode
from fqtool.core.base.documents import read_json, read_toml, reading_text, typed_table
from fqtool.core.base.errors import InputError


@pytest.fixture
def document(tmp_path):
    def write(content, encoding="utf-8"):
        (tmp_path / "d").write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return tmp_path / "d"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(document, encoding, ending):
    assert read_toml(document(f'a = "é€"{ending}b = 2{ending}', encoding)) == {"a": "é€", "b": 2}
    assert read_json(document(f'{{"a":{ending}"é€"}}', encoding)) == {"a": "é€"}


@given(
    text=st.text("é猫 ñ,1\n", max_size=20),
    stray=st.sampled_from("\u2019°é\u00a0"),
    padding=st.sampled_from([0, 8185, 8186, 300_000]),
)
def test_a_stray_byte_changes_nothing_around_it(tmp_path_factory, text, stray, padding):
    path, before = tmp_path_factory.getbasetemp() / "stray.txt", f"café{'.' * padding}{text}"
    path.write_bytes(before.encode() + stray.encode("cp1252") + text.encode())
    with reading_text(path) as file:
        assert file.read() == before + stray + text


def test_bytes_that_are_no_text_are_refused(document):
    with pytest.raises(InputError, match="is not text"):
        read_toml(document(b"a = '\x81'"))


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("a = \u201cx\u201d", r"a = \u201cx\u201d"),
        ("a =\u00a01", r"a =\xa01"),
        ("a = 0,5", "a = 0,5"),
        ("<<<<<<< HEAD", "<<<<<<< HEAD"),
        ("first = 2", "overwrite"),
    ],
)
def test_toml_errors_show_the_line_with_lookalike_characters_spelled_out(document, line, shown):
    with pytest.raises(InputError, match="line 2") as error:
        read_toml(document(f"first = 1\n{line}\nlast = 1\n"))
    assert shown in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n\u201ca\u201d: 1}", "line 2.*u201ca"),
        ("// note\n{}", "line 1.*// note"),
        ('{"a": NaN}', "not a finite"),
        ('{"a": 1e999}', "not a finite"),
        ('{"a": 1, "a": 2}', "twice"),
        ("", "not valid JSON"),
        ("{}\0\0\0\0", "not valid JSON"),
    ],
)
def test_json_errors(document, text, message):
    with pytest.raises(InputError, match=message):
        read_json(document(text))


def test_nesting_is_limited(document):
    nested = "[" * 100_000 + "]" * 100_000
    for read, text in ((read_json, nested), (read_toml, f"a = {nested}"), (read_toml, "a." * 100_000 + "a = 1")):
        with pytest.raises(InputError, match="is not valid"):
            read(document(text))
    with pytest.raises(InputError):
        typed_table(read_toml(document("a." * 999 + "a = 1")), {"a": float}, "f")


def test_a_number_too_long_to_show_is_refused(document):
    with pytest.raises(InputError, match="is not valid TOML"):
        read_toml(document(f"a = 0x{'f' * 5000}"))


def test_size_is_limited(document, monkeypatch):
    monkeypatch.setattr(documents, "MAX_CHARACTERS", 100)
    with pytest.raises(InputError, match="over the limit"):
        read_toml(document("#" * 101))


TYPES = {"weight_bits": int, "mode": Mode | None, "check": bool, "range": tuple[float, float], "name": str | None}


def test_a_table_ignores_case_underscores_and_needless_quotes():
    values = {
        "Version": 1,
        "Weight-Bits": 4.0,
        "mode": "Weight_Only",
        "check": "false",
        "range": [0, 1],
        "name": "null",
    }
    found = typed_table(values, TYPES, "f", version=1)
    assert found == {"weight_bits": 4, "mode": Mode.WEIGHT_ONLY, "check": False, "range": (0, 1), "name": "null"}
    assert (type(found["weight_bits"]), type(found["range"][0]), "Version" in values) == (int, float, True)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"weigt-bits": 1}, 'unknown key "weigt-bits". Did you mean "weight-bits"'),
        ({"version": 2, "new": 1}, "version 2.*Upgrade"),
        ({"version": "one"}, "version.*Expected `int`"),
        ({"check": True, "Check": False}, "twice"),
        ({"name": 1}, "name = 1.*Expected `str"),
        ({"check": "maybe"}, "Expected `bool`"),
        ({"weight-bits": True}, "Expected `int`"),
        ({"weight-bits": 1.5}, "Expected `int`"),
        ({"range": [1]}, "length 2"),
        ({"range": [0, 10**400]}, "out of range"),
        ({"mode": "dinamic"}, 'Did you mean "dynamic"'),
        ([3], "Expected `object`"),
    ],
)
def test_a_table_names_what_is_wrong(values, message):
    with pytest.raises(InputError, match=f"^f.*{message}"):
        typed_table(values, TYPES, "f", version=1)
