"""Files as people save them, through `belfry check-file`."""

import io
import json
import zipfile
from xml.etree import ElementTree

import pytest

from harness import run_belfry

CLEAN = 'id,name,note\n1,Müller,"big, red"\n2,Valve,"two\nlines"\n3,"a ""b""",\n'
SEMICOLONS = 'id;name;note\n1;Müller;big, red\n2;Valve;"two\nlines"\n3;"a ""b""";\n'
ROWS = [
    {"id": "1", "name": "Müller", "note": "big, red"},
    {"id": "2", "name": "Valve", "note": "two\nlines"},
    {"id": "3", "name": 'a "b"', "note": ""},
]
INTERFACE = "EXTSYS1,MXASSETInterface,AddChange,EN\n"
XML = '<set>\n  <a n="1">Müller\n&amp; Co</a>\n  <a/>\n</set>\n'


def source(**keys):
    """A `[[file_source]]` table. A key that is `None` is left out."""
    keys = {"name": "in", "directory": "in", "queue": "q", "format": "csv", **keys}
    if keys["format"] == "xml":
        keys.setdefault("split", "a")
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items() if value is not None)
    return "[[file_source]]\n" + "".join(lines)


def encoded(content):
    return content if isinstance(content, bytes) else content.encode()


def cases(table):
    """Parametrizes a test with a table of named cases."""
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


def spreadsheet():
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    return archive.getvalue()


class Check:
    """Runs `belfry check-file` on a file's content."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, content, *flags, limits="", **keys):
        (self.folder / "belfry.toml").write_text(limits + source(**keys))
        (self.folder / "data.txt").write_bytes(encoded(content))
        return run_belfry("check-file", "in", "data.txt", *flags, env={"BELFRY_CONFIG": "belfry.toml"}, cwd=self.folder)

    def messages(self, content, expected_status=0, **keys):
        """The messages, and the last line of the output."""
        status, output = self.run(content, "--json", **keys)
        assert status == expected_status, output
        *messages, last = output.splitlines()
        return [json.loads(message) for message in messages], last

    def bodies(self, content, **keys):
        return [message["body"] for message in self.messages(content, **keys)[0]]

    def rows(self, content, **keys):
        return [json.loads(body) for body in self.bodies(content, **keys)]

    def fault(self, content, line, cause, sent, **keys):
        messages, fault = self.messages(content, 1, **keys)
        assert fault.startswith(f"belfry: data.txt: line {line}: ")
        assert cause in fault
        assert len(messages) == sent


@pytest.fixture
def check(tmp_path):
    return Check(tmp_path)


@cases(
    {
        "clean": (CLEAN, {}),
        "byte-order mark": ("\ufeff" + CLEAN, {}),
        "mark before a quote": ('\ufeff"id"' + CLEAN[2:], {}),
        "mark beats encoding": ("\ufeff" + CLEAN, {"encoding": "windows-1252"}),
        "UTF-16": (("\ufeff" + CLEAN).encode("utf-16-be"), {}),
        "UTF-16 without a mark": (CLEAN.encode("utf-16-le"), {"encoding": "utf-16le"}),
        "Excel's Unicode text": (SEMICOLONS.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"), {}),
        "Windows-1252": (CLEAN.encode("cp1252"), {"encoding": "windows-1252"}),
        "CRLF": (CLEAN.replace("\n", "\r\n"), {}),
        "CR": (CLEAN.replace("\n", "\r"), {}),
        "no last line end": (CLEAN.rstrip(), {}),
        "Ctrl-Z": (CLEAN + "\x1a", {}),
        "semicolons": (SEMICOLONS, {}),
        "bars": (SEMICOLONS.replace(";", "|"), {}),
        "a delimiter of its own": (SEMICOLONS.replace(";", "~"), {"delimiter": "~"}),
        "a quote of its own": ("id,name,note\n1,Müller,'big, red'\n2,Valve,'two\nlines'\n3,a \"b\",", {"quote": "'"}),
        "sep line": ("\ufeffsep=;\r\n" + SEMICOLONS, {"delimiter": ","}),
        "blank rows": ("\n \n" + CLEAN.replace("\n2", "\n\n,,\n2") + ",,\n\n", {}),
        "title": ("Assets\n" + CLEAN, {}),
        "padded title": ("Assets,,\n,,\n" + CLEAN, {}),
        "comments": ("# Exported: 2027-01-04\n# Source: ERP\n" + CLEAN, {}),
        "title with a comma above semicolons": ("Assets, March\n" + SEMICOLONS, {}),
        "title of several cells": ("Assets,March\nBy,Ann,ERP\n" + CLEAN, {"required_columns": ["id", "note"]}),
        "spaces in the header": (" id,name ,note\u00a0" + CLEAN[12:], {}),
        "delimiter after the header": (CLEAN.replace("note", "note,"), {}),
        "delimiter after the rows": (CLEAN.replace('"\n', '",\n').replace('""",', '""",,'), {}),
        "total": (CLEAN + "Total,,6\n", {"total_rows": "skip"}),
        "flat": (INTERFACE + CLEAN, {"format": "flat"}),
        "flat from Excel": ("\ufeffEXTSYS1;MXASSETInterface;;EN;\r\n" + SEMICOLONS, {"format": "flat"}),
        "flat with its line in one cell": (f'"{INTERFACE.strip()}"\n{CLEAN}', {"format": "flat"}),
        "flat with its line in one of its cells": (f'"{INTERFACE.strip()}",,\n{CLEAN}', {"format": "flat"}),
        "flat with commas in one of its cells": (f'"{INTERFACE.strip()}";;\n{SEMICOLONS}', {"format": "flat"}),
        "flat below a title": ("Assets\n" + INTERFACE + CLEAN, {"format": "flat"}),
        "flat around comments": (INTERFACE + "# Exported\n# From ERP\n" + CLEAN, {"format": "flat"}),
    }
)
def test_a_table_gives_the_same_messages_however_it_is_saved(check, case):
    content, keys = case
    assert check.rows(content, **keys) == ROWS


@cases(
    {
        "only a header": ("a,b\n", {}, []),
        "one column": ("name\nAnn\n\n Bob\n", {}, [{"name": "Ann"}, {"name": " Bob"}]),
        "one column below a title": ("Tags\n\ntag\na;b\n", {"required_columns": ["tag"]}, [{"tag": "a;b"}]),
        "one flat column": (INTERFACE + "a\n1\n", {"format": "flat"}, [{"a": "1"}]),
        "values as written": ('a,b,c\n007, x ,5" pipe\n', {}, [{"a": "007", "b": " x ", "c": '5" pipe'}]),
        "typed with spaces": ("a, b\n1, x\n", {}, [{"a": "1", "b": "x"}]),
        "empty columns": (",a,,b\n,1,,2\n", {}, [{"a": "1", "b": "2"}]),
        "semicolons in values": ("a,b c\n1,x;y\n2,x;z\n", {}, [{"a": "1", "b c": "x;y"}, {"a": "2", "b c": "x;z"}]),
        "a comma in a name": ("a;b, c\n1;2\n", {}, [{"a": "1", "b, c": "2"}]),
        "years as names": ("a,2027\nx,1\n", {"required_columns": ["a"]}, [{"a": "x", "2027": "1"}]),
        "no quoting": ('a,b\n"1,2\n', {"quote": ""}, [{"a": '"1', "b": "2"}]),
        "a total that is wanted": ("a,b\nTotal,1\n", {"total_rows": "send"}, [{"a": "Total", "b": "1"}]),
        "a firm named Total": ("a,b\nTotal,Paris\n", {}, [{"a": "Total", "b": "Paris"}]),
    }
)
def test_other_tables(check, case):
    content, keys, rows = case
    assert check.rows(content, **keys) == rows


@cases(
    {
        "empty": ("", {}, 1, "is empty", 0),
        "Windows-1252": ("a,b\n1,2\n3,Müller\n".encode("cp1252"), {}, 3, "not valid UTF-8", 1),
        "bad Shift JIS": (b"a,b\n1,\x82\n", {"encoding": "shift_jis"}, 2, "not valid Shift_JIS", 0),
        "UTF-16 cut off": ("a,b\n1,2\n3,4".encode("utf-16")[:-1], {}, 3, "not valid UTF-16LE", 1),
        "UTF-16 without a mark": ("a,b\n1,2\n".encode("utf-16-le"), {}, 1, "UTF-16 without a byte-order mark", 0),
        "xlsx": (spreadsheet(), {}, 1, ".xlsx", 0),
        "XML": (XML, {}, 1, "begins like XML", 0),
        "ragged semicolons with commas": ("a;b;c\nx, y;z\nx, y;z;z\n", {}, 1, "separated by ';'", 0),
        "quote open at the end": ('a,b\n1,2\n\n3,"four\n5,6\n', {}, 4, 'before "four" is not closed', 1),
        "quote closed by a later row": ('a,b\n1,"two\n3,"four"\n', {}, 2, "not closed", 0),
        "quote in a later cell": ('a,b\n"1\n1","x"y"\n', {}, 3, "not closed", 0),
        "space before a quote": ('a, b\n1, "x"\n', {}, 2, "a space comes before the quote", 0),
        "short row": ('a,b,c\r\n1,2,"3\r\n3"\r\n\r\n4,5\r\n', {}, 5, "2 values where the header on line 1 has 3", 1),
        "long row": ("a,b\n1,2\n3,4,5\n", {}, 3, "3 values where", 1),
        "row shifted into an empty cell": ("a,b,c\n1,x,\n2,Ray, Bob,\n", {}, 3, "4 values where", 1),
        "duplicate names": ("a,b,a \n1,2,3\n", {}, 1, 'two columns are named "a"', 0),
        "too many columns": ("a,b" + "," * 16383, {}, 1, "more than 16384 columns", 0),
        "unnamed column": ("a,,c\n1,,3\n4,5,6\n", {}, 3, "column 2, which has no name", 1),
        "no header": ("1,Ann\n2,Bob\n", {}, 1, "looks like data", 0),
        "repeated header": ("a,b\n1,2\n\ufeffa,b\n3,4\n", {}, 3, "header of line 1 is repeated", 1),
        "total": ("a,b,c\nx,y,1\nTotal:,,1\n", {}, 3, "total_rows", 1),
        "other delimiter": (SEMICOLONS, {"delimiter": ","}, 1, "separated by ';'", 0),
        "other delimiter below a title": ("My title\na;b\n1;2\n", {"delimiter": ","}, 2, "separated by ';'", 0),
        "two delimiters": ("a,b;c\n1,2;3\n", {}, 1, "set delimiter", 0),
        "whole lines in quotes": ('"a,b"\n"1,2"\n', {}, 1, "is a single column", 0),
        "title of several cells": ("Assets,March\n" + CLEAN, {}, 2, "if line 1 is a title", 0),
        "header of two rows": ("Who,,What\n" + CLEAN, {}, 2, "if that line is a title", 0),
        "title or column": ("tags\nx;y\nz;w\n", {}, 1, "could be a title", 0),
        "names with commas": ("full name\nRay, Bob\nLee, Ann\n", {}, 1, "could be a title", 0),
        "one column with a comma": ("name\nAnn\nRay,Bob\nKim\n", {}, 4, "required_columns", 0),
        "title above one column": ("Names\n\nname\nAnn\n", {}, 1, "could be a title", 0),
        "comment above one column": ("# Exported\nname\nAnn\n", {}, 1, "could be a title", 0),
        "code fence": ("```csv\nname\nAnn\n```\n", {}, 1, "could be a title", 0),
        "missing column": (CLEAN, {"required_columns": ["id", "site"]}, 1, "required_columns id, site", 0),
        "large row": (f"a,b\n1,2\n3,{'x' * 99}\n", {"max_record_size": "99B"}, 3, "99 bytes (max_record_size)", 1),
        "flat without its line": ("a,b,c,d\ne,f,g,h\n", {"format": "flat"}, 1, "system, service, action", 0),
        "not ASCII": (CLEAN, {"encoding": "us-ascii"}, 2, "not valid US-ASCII", 0),
        "flat without a header": (INTERFACE, {"format": "flat"}, 1, "a header below it", 0),
        "flat with two delimiters": (INTERFACE + "a;b\n1;2\n", {"format": "flat"}, 2, "one delimiter throughout", 0),
    }
)
def test_a_table_that_cannot_be_read_names_the_line_and_the_cause(check, case):
    content, keys, line, cause, sent = case
    check.fault(content, line, cause, sent, **keys)


def test_a_flat_files_first_line_becomes_properties(check):
    [first, *_], _ = check.messages(INTERFACE + CLEAN, format="flat")
    assert first["line"] == 3
    assert first["properties"] == {
        "content-type": "application/json",
        "file_name": "data.txt",
        "record_number": "1",
        "external_system": "EXTSYS1",
        "system": "EXTSYS1",
        "service": "MXASSETInterface",
        "action": "AddChange",
        "language": "EN",
    }
    [first, *_], _ = check.messages(INTERFACE + CLEAN, format="flat", external_system="ERP")
    assert (first["properties"]["external_system"], first["properties"]["system"]) == ("ERP", "EXTSYS1")


@cases(
    {
        "clean": XML,
        "mark and CRLF": "\ufeff" + XML.replace("\n", "\r\n"),
        "UTF-16": f'<?xml version="1.0" encoding="UTF-16"?>{XML}'.encode("utf-16"),
        "UTF-8 that says UTF-16": f'<?xml version="1.0" encoding="utf-16"?>{XML}',
        "Latin-1": f'\n<?xml version="1.0" encoding="ISO-8859-1"?>{XML}'.encode("latin-1"),
        "markup around it": f'<!-- <a/> --><?page x?><!DOCTYPE set SYSTEM "absent.dtd">\n{XML}<!-- end -->',
    }
)
def test_xml_gives_the_same_messages_however_it_is_saved(check, case):
    assert check.bodies(case, format="xml") == ['<a n="1">Müller\n&amp; Co</a>', "<a/>"]


def test_the_key_encoding_settles_a_doubtful_declaration(check):
    document = '<?xml version="1.0" encoding="ISO-8859-1"?><s><a>é</a></s>'
    assert check.bodies(document, format="xml", encoding="utf-8") == ["<a>é</a>"]
    assert check.bodies(document, format="xml", encoding="latin1") == ["<a>Ã©</a>"]
    latin = document.replace("<a>", "<a>Ã©</a><a>").encode("latin-1")
    assert check.bodies(latin, format="xml") == ["<a>Ã©</a>", "<a>é</a>"]


def test_xml_keeps_its_namespaces(check):
    document = """<s:set xmlns:s="urn:set" xmlns="urn:default" xmlns:t='urn:"t"&amp;'>
        <group xmlns:t="urn:inner"><a t:n="1"><a><![CDATA[</a>]]>&#233;</a></a></group>
        <t:a xmlns="urn:own"><b/></t:a>
        <group xmlns=""><a type="t:kind"/></group>
    </s:set>"""

    def tree(element):
        return element.tag, element.attrib, element.text, [tree(child) for child in element]

    root, bodies = ElementTree.fromstring(document), check.bodies(document, format="xml")
    assert [tree(ElementTree.fromstring(body)) for body in bodies] == [
        tree(root[0][0]),
        tree(root[1]),
        tree(root[2][0]),
    ]
    assert "xmlns:t=" in bodies[2]
    assert check.bodies(document, format="xml", split="t:a") == [bodies[1]]
    assert check.bodies("<set>\n</set>", format="xml") == []


LAUGHS = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(9))


@cases(
    {
        "empty": ("", 1, "is empty", 0),
        "CSV": (CLEAN, 1, "not XML", 0),
        "cut off": ("<set>\n<a/>\n<a>x", 3, 'ends before the element "a" of line 3', 1),
        "cut off between records": ("<set>\n<a/>\n", 3, '"set" of line 1', 1),
        "wrong end": ("<set><a/>\n<a><b></a></set>", 2, "expected `</b>`", 1),
        "two documents": ("<set><a/></set>\n<set><a/></set>", 2, "second document", 1),
        "no such element": ("<set><A/></set>", 1, 'is named "a"', 0),
        "bare ampersand": ("<set>\n<a>R & D</a></set>", 2, "not well-formed", 0),
        "bare angle": ("<set><a>1 <2></2></a></set>", 1, "not a name", 0),
        "unknown prefix": ("<set><a><x:b/></a></set>", 1, 'prefix of "x:b"', 0),
        "attribute twice": ('<set><a n="1" n="2"/></set>', 1, "not well-formed", 0),
        "attributes joined": ('<set><a m="1"n="2"/></set>', 1, "a space must come", 0),
        "angle in an attribute": ('<set><a n="<"/></set>', 1, "&lt;", 0),
        "control character": ("<set><a>\n\x1b</a></set>", 2, "U+001B", 0),
        "reference to one": ("<set><a>&#1;</a></set>", 1, "not well-formed", 0),
        "Windows-1252": ("<set><a/><a>\nü</a></set>".encode("cp1252"), 2, "not valid UTF-8", 1),
        "UTF-8 that says ASCII": (f'<?xml version="1.0" encoding="US-ASCII"?>{XML}', 2, "not valid US-ASCII", 0),
        "UTF-8 that says Latin-1": (f'<?xml version="1.0" encoding="ISO-8859-1"?>{XML}', 2, "looks like UTF-8", 2),
        "external entity": ('<!DOCTYPE s [<!ENTITY e SYSTEM "belfry.toml">]>\n<s><a>&e;</a></s>', 2, 'entity "e"', 0),
        "nested entities": (f'<!DOCTYPE s [<!ENTITY e0 "ha">{LAUGHS}]><s><a n="&e9;"/></s>', 1, 'entity "e9"', 0),
        "default attribute": ('<!DOCTYPE s [<!ATTLIST a n CDATA "1">]><s><a/></s>', 1, "default values", 0),
        "too deep": ("<s>" * 2000, 1, "1024 deep", 0),
    }
)
def test_xml_that_cannot_be_read_names_the_line_and_the_cause(check, case):
    check.fault(*case, format="xml")


def test_json_lines_are_passed_on_as_written(check):
    lines = ['{"b": 1.10, "a": 12345678901234567890123}', '["é"]']
    assert check.bodies(f"\ufeff{lines[0]}\r\n\r\n {lines[1]}", format="jsonl") == lines
    check.fault('{"a": 1}\n\n{"a": 2},\n', 3, "not JSON: trailing characters at column 9", 1, format="jsonl")
    check.fault('[\n{"a": 1}\n]', 1, "each line must hold one whole value", 0, format="jsonl")


def test_no_message_is_larger_than_the_brokers_limit(check):
    limits = '[limits]\nmax_message_size = "1KiB"\n'
    assert check.bodies("x" * 1024, format="whole", limits=limits) == ["x" * 1024]
    check.fault("x" * 1025, 1, "1024 bytes (limits.max_message_size)", 0, format="whole", limits=limits)


def test_check_file_prints_bodies_and_leaves_everything_alone(check, tmp_path):
    assert check.run("Title\na,b\n1,2\n", pattern="*.csv") == (
        0,
        "belfry: data.txt: the source would not pick up a file of this name; see its pattern\n"
        '{"a":"1","b":"2"}\n'
        "1 message, with content-type=application/json, file_name=data.txt; "
        "the header is on line 2, and the delimiter is ','. Nothing was sent.\n",
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["belfry.toml", "data.txt"]
    assert check.run("", name="other") == (1, 'belfry: no file source "in"; belfry.toml has other\n')


@cases(
    {
        "unknown format": ({"format": "xlsx"}, "format: unknown choice"),
        "unknown key": ({"folder": "x"}, "unknown key `folder`"),
        "no queue": ({"queue": None}, "missing key `queue`"),
        "no split": ({"format": "xml", "split": None}, "needs split"),
        "split as a tag": ({"format": "xml", "split": "<a>"}, "split: expected an element's name"),
        "two zones": ({"cron": "CRON_TZ=Asia/Tokyo 0 9 * * *", "timezone": "Europe/Berlin"}, "Europe/Berlin"),
        "key of another format": ({"format": "jsonl", "delimiter": ";"}, 'need "csv" or "flat"'),
        "two paces": ({"interval": "1s", "cron": "* * * * *"}, "not both"),
        "delimiter as a word": ({"delimiter": "tab"}, "delimiter: expected one ASCII mark"),
        "delimiter as quote": ({"delimiter": '"'}, "must differ"),
        "unknown encoding": ({"encoding": "ansi"}, "encoding: expected an encoding"),
        "pattern with a folder": ({"pattern": "in/*.csv"}, "pattern: expected a pattern for file names"),
    }
)
def test_a_bad_table_is_refused(check, case):
    keys, cause = case
    status, output = check.run("", **keys)
    assert status == 1
    assert cause in output
