import pytest

from fqtool.core.base import documents
from fqtool.core.base.documents import Table, read_json, read_toml
from fqtool.core.base.errors import InputError


@pytest.fixture
def document(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "d").write_bytes(text.encode(encoding))
        return tmp_path / "d"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(document, encoding, ending):
    assert read_toml(document(f'a = "é"{ending}b = 2{ending}', encoding)) == {"a": "é", "b": 2}
    assert read_json(document(f'{{"a":{ending}"é"}}', encoding)) == {"a": "é"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a = \u201cx\u201d", "smart"),
        ("a =\u00a01", "no-break"),
        ("a = \u22121", "dash"),
        ("a = 0,5", "decimals with a point"),
        ("a = .5", "zero before"),
        ("a = True", "lower case"),
        ("a = int8", "quotes"),
        (r'a = "conv\d"', "single quotes"),
        ("a: 1", "key = value"),
        ("<<<<<<< HEAD", "merge conflict"),
        ("first = 2", "overwrite"),
    ],
)
def test_toml_errors_name_the_line_and_the_cause(document, line, cause):
    with pytest.raises(InputError, match="line 2") as error:
        read_toml(document(f"first = 1\n{line}\nlast = 1\n"))
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{\n\u201ca\u201d: 1}", "line 2.*smart"),
        ('{"a": 1,}', "no comma after the last"),
        ("// note\n{}", "no comments"),
        ('{"a": NaN}', "not a finite"),
        ('{"a": 1e999}', "not a finite"),
        ('{"a": 1, "a": 2}', "twice"),
        ("", "empty"),
        ("{}\0\0\0\0", "not a text file"),
    ],
)
def test_json_errors(document, text, message):
    with pytest.raises(InputError, match=message):
        read_json(document(text))


@pytest.mark.parametrize("depth", [40, 100_000])
def test_nesting_is_limited(document, depth):
    nested = "[" * depth + "]" * depth
    for read, text in ((read_json, nested), (read_toml, f"a = {nested}"), (read_toml, "a." * depth + "a = 1")):
        with pytest.raises(InputError, match="nested deeper"):
            read(document(text))


def test_size_is_limited(document, monkeypatch):
    monkeypatch.setattr(documents, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        read_toml(document("#" * 101))


def test_a_table_ignores_case_and_underscores():
    values = {"Weight_Bits": 4.0, "mode": "Weight_Only", "keep": "A", "rule": [{"range": [0, 1.5]}]}
    table = Table(values, "f", ["weight-bits", "mode", "keep", "rule", "check"], version=1)
    assert (table.integer("weight-bits"), table.choice("mode", ["weight-only"])) == (4, "weight-only")
    assert (table.texts("keep"), table.flag("check", None)) == (("A",), None)
    assert [rule.numbers("range", length=2) for rule in table.tables("rule", ["range"])] == [(0, 1.5)]


@pytest.mark.parametrize(
    ("values", "use", "message"),
    [
        ({"efort": 1}, Table.get, 'unknown key "efort". Did you mean "effort"'),
        ({"version": 2, "new": 1}, Table.get, "version 2.*Upgrade"),
        ({"version": "1"}, Table.get, "without quotes"),
        ({"effort": 1, "Effort": 2}, Table.get, "twice"),
        ({}, Table.text, 'lacks the key "effort"'),
        ({"effort": 1}, Table.text, "text in quotes"),
        ({"effort": ["a", 1]}, Table.texts, "list of texts"),
        ({"effort": "true"}, Table.flag, "true or false"),
        ({"effort": True}, Table.integer, "whole number"),
        ({"effort": 1.5}, Table.integer, "whole number"),
        ({"effort": float("nan")}, Table.number, "finite number"),
        ({"effort": 10**5000}, Table.number, "finite number"),
        ({"effort": [1]}, lambda table, key: table.numbers(key, length=2), "list of 2 numbers"),
        ({"effort": "fats"}, lambda table, key: table.choice(key, ["fast"]), 'Did you mean "fast"'),
        ({"effort": [3]}, Table.tables, "effort 1 is 3. It must be a table"),
    ],
)
def test_a_table_names_what_is_wrong(values, use, message):
    with pytest.raises(InputError, match=message):
        use(Table(values, "f", ["effort"], version=1), "effort")
