"""Sheets as people save them give the same rows, or a message that names the cause."""

import pytest
from openpyxl import Workbook, load_workbook

from orchestral_core import InputError
from orchestral_hosts.batch import SheetError, sheet_columns

SAME = {
    "plain.csv": 'SKU,Name\n001,"a fox, red"\n002,thé\n',
    "excel.CSV": "\ufeffsep=;\r\nsku;NAME \r\n001;a fox, red\r\n;\r\n\r\n002;thé\r\n",
    "tabs.tsv": "Name\tSKU\t\t\na fox, red\t001\t\t\nthe\u0301\t002",
    "title.csv": 'Spring range; final\n\n,,\nSKU, Name\r001, "a fox, red"\r002, thé \r',
    "bars.txt": "SKU|Name\n001|a fox, red\n002|thé\n",
    "rows.jsonl": '\ufeff{"SKU": "001", "Name": "a fox, red"}\r\n\r\n{"name": "thé", "sku": "002", "tags": [1]}',
}
REFUSED = [
    ("a.csv", b"SKU,Name\n1,th\xe9\n", "line 2 of a.csv is not UTF-8"),
    ("a.csv", "SKU,Name\n1,x\n".encode("utf-16-le"), "UTF-16"),
    ("a.csv", b"", "empty"),
    ("a.csv", b"SKU,Name\n", "no rows"),
    ("a.csv", b"SKU;Nmae\n1;x\n", "no column 'Name' in the header. Did you mean 'Nmae'"),
    ("a.csv", b"SKU,Name,name\n1,x,y\n", "more than one column"),
    ("a.csv", b'SKU,Name\n1,x\n2,"a fox\n3,an owl\n', "row 3: the CSV is damaged"),
    ("a.csv", b"SKU,Name\n1,a fox, red\n", "row 2: it has more cells"),
    ("a.csv", b"SKU,Name,Notes\n1,a fox, red,\n", "row 2: it has more cells"),
    ("a.csv", b"SKU,Name,Notes\n1,a fox,red,\n2,an owl,\n", "row 2: it has more cells"),
    ("a.csv", b"SKU,Name,Notes\n1,a fox, red,\n2,an owl, grey,\n3,x,\n", "rows 2-3: it has more cells"),
    ("a.csv", b"SKU,Name,Notes\n1,a fox\nin the snow,red\n2,x,y\n", "row 3: it looks like the rest of row 2"),
    ("a.csv", b"SKU,Name,Notes\nA1,a fox\nred\n\n2 cubs,x\n", "row 5: it looks like the rest of row 2"),
    ("a.csv", b"SKU,Name\n1,#N/A\n2,#REF!\n3,#1 fox\n", "row 2: .*#N/A.*\nrow 3: .*#REF![^\n]*$"),
    ("a.csv", b"SKU,Name\n1,x\nSKU,Name\n2,y\n", "row 3: it repeats the header"),
    ("a.jsonl", b'{"SKU": 1, "Name": "x"}\n[1]\n{"SKU": 2, "Name": "\\ud800"}', "row 2: .*\nrow 3: "),
    ("a.csv", b"SKU,Name,Price\n1,x,4\nTotal,,4\n", "row 3: it looks like a row of totals"),
    ("a.jsonl", b'{"SKU": 1, "Name": NaN}', "JSON has no NaN"),
    ("a.jsonl", b'{"SKU": 1, "Name": "x", "name": "y"}', "twice"),
    ("a.xlsx", b"SKU,Name\n1,x\n", "not an XLSX file"),
    ("a.xls", b"", "Save it as"),
]


@pytest.mark.parametrize("name", SAME)
async def test_a_sheet_gives_the_same_rows_however_it_was_saved(shop, name):
    (shop.folder / name).write_bytes(SAME[name].encode())
    rows = await shop.run(sheet=name, concurrency=1)
    assert [row.key for row in rows] == ["001", "002"] and shop.prompts == ["a fox, red", "thé"]
    assert {"sku", "name"} <= {column.lower() for column in sheet_columns(shop.folder / name)}


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED)
async def test_an_unclear_sheet_is_refused_with_its_cause(shop, name, content, cause):
    (shop.folder / name).write_bytes(content)
    with pytest.raises(SheetError, match=cause):
        await shop.prepare(sheet=name)


def workbook(path, **sheets):
    """A cell is a value, or a value with its number format."""
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for number, row in enumerate(rows, 1):
            for column, cell in enumerate(row, 1):
                value, format = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(number, column, value).number_format = format
    book.save(path)


async def test_a_workbook_gives_its_cells_as_they_are_shown(shop):
    shown = {
        "002": (2, "000"),
        "4006381333931": 4006381333931,
        "0.3": 0.1 + 0.2,
        "$1,234.50": (1234.5, '"$"#,##0.00_);[Red]("$"#,##0.00)'),
        "9.90 €": (9.9, "0.00\\ [$€-407]"),
        "15%": (0.15, "0%"),
        "25%": (0.25, "#%"),
        "$4.50": (4.5, "$#,###.00"),
        "$1,234": (1234, "$#,###"),
        "0.33": (1 / 3, "0.##"),
        "5": (5, "0.##"),
        "20.0%": (0.2, "0.0#%"),
        "2500": (2500, '#,"K"'),
        "01234-0005": (12340005, "00000\\-0000"),
        "2027-01-31": (46418, "dd/mm/yyyy"),
        "TRUE": True,
    }
    rows = [["Spring range"], [], ["sku", "Name", "Sum"], *([cell, "x", "=1+1"] for cell in shown.values())]
    workbook(shop.folder / "a.xlsx", Notes=[["Read me"]], Range=rows)
    assert (await shop.prepare(sheet="a.xlsx")).pending == list(shown)


async def test_a_workbook_is_refused_where_it_is_unclear(shop):
    header = ["SKU", "Name"]
    workbook(shop.folder / "a.xlsx", Spring=[header, [1, "=A2"], [], [2, "#N/A"]], Fall=[header, [1, "x"]])
    with pytest.raises(SheetError, match="Spring, Fall"):
        await shop.prepare(sheet="a.xlsx")
    with pytest.raises(SheetError, match=r"row 2: .*never calculated.*\nrow 4: .*#N/A"):
        await shop.prepare(sheet="a.xlsx", worksheet="Spring")
    assert (await shop.prepare(sheet="a.xlsx", worksheet="Fall")).pending == ["1"]


@pytest.mark.parametrize(
    "rows",
    [
        "1,a fox\n2,an owl\n3,a hare,red",
        "fox,a fox\nbarn owl,an owl\nhare,a hare,red",
        "hero1,a fox\nlogo,an owl\nbanner,a hare",
        "logo,a fox\nhero1,an owl\nbanner,a hare",
        "1,a fox,red,\n2,an owl, red,\n3,a hare,,",
        "1,a fox,red\n2,an owl,red,,\n3,a hare,red,,",
        "1,a fox,,\n2,an owl,#N/A\n3,a hare,",
    ],
)
async def test_dropped_or_padded_cells_are_not_damage(shop, rows):
    (shop.folder / "rows.csv").write_text(f"SKU,Name,Notes\n{rows}\n")
    await shop.run(concurrency=1)
    assert shop.prompts == ["a fox", "an owl", "a hare"]


async def test_a_merged_cell_belongs_to_each_of_its_rows(shop):
    rows = [["SKU", "Name", "Style"], [], [1, "fox", "in ink"], [2, "owl"], [], [3, "hare"], [4, "wolf"]]
    workbook(shop.folder / "a.xlsx", Range=rows)
    book = load_workbook(shop.folder / "a.xlsx")
    for cells in ("A1:A2", "C1:D2", "C3:C6", "B7:C7"):
        book["Range"].merge_cells(cells)
    book.save(shop.folder / "a.xlsx")
    await shop.run(templates={"prompt": "{Name} {Style}."}, sheet="a.xlsx", concurrency=1)
    assert shop.prompts == ["fox in ink.", "owl in ink.", "hare in ink.", "wolf ."]


@pytest.mark.parametrize(
    ("templates", "cause"),
    [
        ([("prompt", "{Name} in {SKU")], "unmatched brace"),
        ([("prompt", "{Name} in SKU}")], "unmatched brace"),
        ([("prompt", "{Name}"), ("providerOptions:", '{"style": "{SKU"}')], "unmatched brace"),
        ([("prompt", "{Name}"), ("prompt", "in {SKU}")], "more than one template sets prompt"),
        ([("providerOptions.a:", '"{Name}"'), ("providerOptions:", "{}")], "more than one template sets"),
    ],
)
async def test_a_mistyped_template_is_refused(shop, templates, cause):
    shop.write([("1", "a fox")])
    with pytest.raises(InputError, match=cause):
        await shop.prepare(templates=templates)


async def test_a_template_may_quote_json_and_set_several_parts_of_a_field(shop):
    shop.write([("1", "a fox")])
    templates = {"prompt": '{"of": "{Name}"} {{', "providerOptions.a:": '"{Name}"', "providerOptions.b:": "1"}
    (request,) = (await shop.prepare(templates=templates)).requests
    assert request["input"] == {"prompt": '{"of": "a fox"} {', "providerOptions": {"a": "a fox", "b": 1}}


async def test_a_file_is_found_however_its_name_is_spelled(shop):
    photos = shop.folder / "e\u0301te\u0301"
    photos.mkdir()
    for number, name in enumerate([" lead.png", "a\\b.png", "cafe\u0301.png"]):
        (photos / name).write_bytes(b"\x89PNG\r\n\x1a\n" + bytes([number]) * 40)
    listed = await shop.prepare("image-to-image", {"prompt": "x"}, sheet=photos.name, key=None)
    assert listed.pending == ["lead", "a\\b", "café"]

    shop.write([("1", "été/lead.png"), ("2", "été/a\\b.png"), ("3", "été\\café.png")])
    named = await shop.prepare("image-to-image", {"prompt": "x", "source": "{Name}"}, root=shop.folder)
    assert named.requests == listed.requests


async def test_a_short_row_may_start_with_an_empty_cell(shop):
    (shop.folder / "rows.csv").write_text("Shelf,SKU,Name,Notes,Tags\nA1,1,a fox\n,2,an owl\n")
    assert (await shop.prepare()).pending == ["1", "2"]
