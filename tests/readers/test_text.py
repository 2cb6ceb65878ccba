import bz2
import csv
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import factorkit as fk
from factorkit._kernels import scheduler

CLEAN = """firm,date,name,ret,cap,shares
001004,1993-01-29,Nestlé SA,0.012,1234.5,3680
012141,1993-01-29,"Apple, Inc",-0.25,20.75,120500
001004,1993-02-26,Nestlé SA,,1301.25,3680
012141,1993-02-26,"Apple, Inc",1.5,31.0,120500
"""
EXPECTED = pd.DataFrame(
    {
        "firm": ["001004", "012141"] * 2,
        "date": pd.PeriodIndex(["1993-01", "1993-01", "1993-02", "1993-02"], freq="M"),
        "name": ["Nestlé SA", "Apple, Inc"] * 2,
        "ret": [0.012, -0.25, np.nan, 1.5],
        "cap": [1234.5, 20.75, 1301.25, 31.0],
        "shares": [3680, 120500] * 2,
    }
)
HEADER, _, BODY = CLEAN.partition("\n")


def respelled(separator=",", cell=str, **dialect):
    text = io.StringIO()
    rows = ([cell(each) for each in row] for row in csv.reader(io.StringIO(CLEAN)))
    csv.writer(text, delimiter=separator, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def read(path, **options):
    return fk.read_panel(path, entity="firm", time="date", **options)


EUROPEAN = respelled(";").replace(".", ",")
VARIATIONS = {
    "clean": CLEAN,
    "semicolons": respelled(";"),
    "tabs": respelled("\t"),
    "bars": respelled("|"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": respelled(cell=lambda cell: cell.replace(".", ",")),
    "excel": "\ufeff" + EUROPEAN.replace("1234,", "1.234,").replace("1301,", "1.301,"),
    "points between thousands": EUROPEAN.replace("3680", "3.680").replace("120500", "120.500"),
    "commas between thousands": CLEAN.replace("3680", '"3,680"').replace("1234.5", '"1,234.5"'),
    "spaces between thousands": EUROPEAN.replace("1234", "1\u00a0234"),
    "money and percent": CLEAN.replace("20.75", "$20.75").replace("0.012", "1.2%"),
    "brackets": CLEAN.replace("-0.25", "(0.25)"),
    "typeset minus": CLEAN.replace("-0.25", "\u22120.25"),
    "all quoted": respelled(quoting=csv.QUOTE_ALL),
    "padded": respelled(";", lambda cell: f" {cell} "),
    "space before quotes": CLEAN.replace(',"', ', "'),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16": respelled("\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "title": "Monthly returns, 1993\nSource: CRSP\n\n" + CLEAN,
    "padded title": "Returns;;;;;\n;;;;;\n" + EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "footer": CLEAN + "\nSource: CRSP, Compustat\nCopyright 2026\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,\n,,\n,,,,,,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "upper case": HEADER.upper() + "\n" + BODY,
    "padded title case": HEADER.title().replace(",", " , ") + "\n" + BODY,
    "american dates": CLEAN.replace("1993-01-29", "1/29/1993").replace("1993-02-26", "2/26/1993"),
    "sas dates": CLEAN.replace("1993-01-29", "29JAN1993").replace("1993-02-26", "26FEB1993"),
    "months": CLEAN.replace("-01-29", "01").replace("-02-26", "02"),
    "na": CLEAN.replace(",,", ",NA,"),
    "dot": CLEAN.replace(",,", ",.,"),
    "letter": CLEAN.replace(",,", ",C,"),
    "spreadsheet error": EUROPEAN.replace(";;", ";#N/A;"),
    "label in another case": "APPLE, INC".join(CLEAN.rsplit("Apple, Inc", 1)),
}


@pytest.mark.parametrize("variation", VARIATIONS)
def test_variations_give_the_clean_result(write, variation):
    frame = read(write(VARIATIONS[variation])).to_pandas()
    assert_frame_equal(frame, EXPECTED, check_exact=True)


@pytest.mark.parametrize("variation", ["clean", "decimal commas", "cp1252", "title", "empty rows"])
def test_header_is_found_without_names_to_look_for(write, variation):
    frame = fk.read_table(write(VARIATIONS[variation]))
    assert_frame_equal(frame.drop(columns="date"), EXPECTED.drop(columns="date"))


def test_archives(write, tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("export/data.CSV", CLEAN.encode("cp1252"))
        archive.writestr("__MACOSX/._data.CSV", "x")
        archive.writestr("readme.txt", "x")
    gzipped = write(gzip.compress(CLEAN.encode()), "data.csv.gz")
    for path in (tmp_path / "data.zip", gzipped, write(bz2.compress(CLEAN.encode()), "a.csv.bz2")):
        assert_frame_equal(read(path).to_pandas(), EXPECTED)
    with zipfile.ZipFile(tmp_path / "data.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(fk.InputError, match="other.csv"):
        read(tmp_path / "data.zip")
    with pytest.raises(fk.InputError, match="cannot be read"):
        read(write(gzipped.read_bytes()[:-12], "cut.csv.gz"))


def test_whatever_is_skipped_is_noted(write):
    text = (
        "A title\n" + CLEAN.replace(",,", ",B,") + ",,,,,\n" + BODY.replace("93", "94") + "Note: x"
    )
    notes = " ".join(read(write(text), freq="M").notes)
    for part in ("1 lines of title", "1 letters or dots in 'ret'", "1 empty rows", "'Note: x'"):
        assert part in notes


@pytest.mark.parametrize(
    ("text", "as_decimals", "sign"),
    [
        ("a;x\n1;1,234\n2;20,500\n", [1.234, 20.5], ","),
        ("a;x\n0,5;1,234\n2;20,500\n", [1.234, 20.5], ","),
        ("a;x\n1;1.234\n2;20.500\n", [1.234, 20.5], "."),
        ('a,x\n1,"1,234"\n2,"20,500"\n', [1.234, 20.5], ","),
    ],
)
def test_numbers_that_read_both_ways_need_decimal(write, text, as_decimals, sign):
    with pytest.raises(fk.InputError, match=r"'x'.*decimal="):
        fk.read_table(write(text))
    assert fk.read_table(write(text), decimal=sign)["x"].tolist() == as_decimals
    other = fk.read_table(write(text), decimal=".,".replace(sign, ""), columns="x")
    assert other["x"].tolist() == [1234, 20500]


def test_decimal_signs_that_conflict_are_refused(write):
    with pytest.raises(fk.InputError, match="mixes decimal signs.*0,5"):
        fk.read_table(write("a;x\n1;0.25\n2;0,5\n"))
    with pytest.raises(fk.InputError, match="does not fit decimal=','"):
        fk.read_table(write("a;x\n1;0.25\n2;0.5\n"), decimal=",")


def test_identifiers_stay_as_written(write):
    text = (
        "gvkey,cusip,tic,sic,id,n\n001004,12345E10,NA,0100,1E5,1\n101004,12345678,NAN,3711,12,2\n"
    )
    frame = fk.read_table(write(text))
    assert frame.to_dict("list") == {
        "gvkey": ["001004", "101004"],
        "cusip": ["12345E10", "12345678"],
        "tic": ["NA", "NAN"],
        "sic": ["0100", "3711"],
        "id": ["1E5", "12"],
        "n": [1, 2],
    }
    for first, second in (("NA", "B"), ("12345E10", "7"), ("007", "7"), ("9" * 19, "9" * 18 + "8")):
        panel = read(write(f"firm,date\n{first},199301\n{second},199301\n"))
        assert panel.series("firm").tolist() == [first, second]
    assert read(write("firm,date\n10001.0,199301\n")).series("firm").tolist() == [10001]


def test_letters_are_classes_unless_they_stand_among_numbers(write):
    frame = fk.read_table(write("exch,class,ret,sector\nN,A,C,NA\nQ,B,B,Oil\nA,1,0.5,Oil\n"))
    assert frame["exch"].tolist() == ["N", "Q", "A"]
    assert frame["class"].tolist() == ["A", "B", "1"]
    np.testing.assert_array_equal(frame["ret"], [np.nan, np.nan, 0.5])
    assert frame["sector"].isna().tolist() == [True, False, False]


def test_other_text_among_numbers_is_refused_where_it_is_used(write):
    panel = read(write(CLEAN.replace("1.5", "halted")))
    assert any("'halted'" in note for note in panel.notes)
    with pytest.raises(fk.InputError, match="'ret'.*'halted'"):
        panel.rank("ret")


def long_file(odd_row, place, separator=","):
    rows = [f"{10_000 + n},199301,{n},{n}.5,{3000 + n}," for n in range(400)]
    rows.insert(place, odd_row)
    return "\n".join(["firm,date,count,ret,sic,remark", *rows, ""]).replace(",", separator)


@pytest.mark.parametrize(
    "odd_row",
    [
        "9,199301,1,C,3000,",
        "9,199301,0.4,1.5,3000,",
        "9,199301,NA,.,3000,",
        "9,199301,1,1.5,0100,",
        "9,199301,01,1.5,3000,",
        '9,199301,"01",1.5,3000,"a,07"',
        '9,199301,01,1.5,3000,5" disk',
        "9,199301,-7,1.5,,",
        "9.0,199301,1,1.5,3000,",
        "09,199301,1,1.5,3000,",
        "X9,1993-01,1,1.5,3000,",
        "9,199301,1,oops,3000,",
        "9,199301,1,inf,3000,True",
        "9,199301,12345678901234567891,1.5,3000,",
        '9,199301,"1,000,000",1.5,3000,Société',
        '9,199301,1,1.5,3000,"two\nlines"',
        '9,199301,1,1.5,3000,5" disk',
    ],
)
def test_an_odd_cell_far_down_reads_as_on_line_two(write, small_blocks, odd_row):
    frames = []
    for place in (0, 400):
        frame = read(write(long_file(odd_row, place).encode("cp1252"))).to_pandas()
        frames.append(frame.sort_values("firm", ignore_index=True))
    assert_frame_equal(*frames, check_exact=True)
    assert len(frames[0]) == 401


@pytest.mark.parametrize("place", [0, 3, 250, 400])
@pytest.mark.parametrize("columns", [None, ["ret"]])
@pytest.mark.parametrize(
    ("row", "fault"),
    [
        ("9,199301,1,1.5,3000,,7", "7 fields"),
        ("9,199301,1.5,3000,", "5 fields"),
        ('9,199301,1,1.5,3000,"open', "a misplaced quote"),
    ],
)
def test_a_broken_row_is_refused_with_its_line(write, small_blocks, place, columns, row, fault):
    with pytest.raises(fk.InputError, match=f"line {place + 3} has {fault}"):
        read(write("Title\n" + long_file(row, place)), columns=columns)


@pytest.mark.parametrize("remark", ["", '"a,b"', '"two\nlines"'])
def test_a_late_leading_zero_is_kept_in_any_column(write, small_blocks, remark):
    frame = fk.read_table(write(long_file(f"9,199301,007,1.5,3000,{remark}", 400)))
    assert frame["count"].tolist() == [*map(str, range(400)), "007"]
    assert frame["sic"].dtype == np.int64


@pytest.mark.parametrize("threads", [1, 2])
def test_decimals_above_a_late_word_stay_as_they_were_written(write, small_blocks, threads):
    cells = [*(f"{n}.50" for n in range(900)), "halted"]
    rows = "".join(f"{n}.25,{cell}\n" for n, cell in enumerate(cells))
    frame = fk.read_table(write(f"x,code\n{rows}\n,\nSource: ours\n"), threads=threads)
    assert frame.to_dict("list") == {"x": [n + 0.25 for n in range(901)], "code": cells}
    assert [note.kind for note in frame.attrs["notes"]] == ["footer-skipped", "stays-text"]


def test_a_column_that_is_read_twice_keeps_its_rows(write, small_blocks):
    rows = [f"{n},{n}.5" if n % 9 else f"{n}," for n in range(900)]
    rows[450] = " , "
    frame = fk.read_table(write("\n".join(["n,x", *rows, "900,halted"]))).dropna()
    assert frame["x"].tolist() == [*(f"{n:g}.5" for n in frame["n"][:-1]), "halted"]


def test_an_accent_far_down_decides_the_encoding(write, monkeypatch):
    monkeypatch.setattr("factorkit.panel.readers.delimited.ENCODING_CHUNK", 4)
    for encoding in ("utf-8", "cp1252", "utf-16"):
        for padding in range(4):
            text = f"n,name\n1,{'x' * padding}y\n2,Nestlé\n3,€\n"
            frame = fk.read_table(write(text.encode(encoding)))
            assert frame["name"].tolist()[1:] == ["Nestlé", "€"]


def test_integers_survive_a_late_fraction_and_a_gap_in_an_id(write, small_blocks):
    rows = "".join(f"{n},{-n},{n}\n" for n in range(900))
    frame = fk.read_table(write(f"firm_id,x,n\n{rows},0.5,900\n"))
    np.testing.assert_array_equal(frame["firm_id"], [*range(900), np.nan])
    assert frame["x"].tolist() == [*range(0, -900, -1), 0.5]
    assert frame["n"].tolist() == list(range(901))


def test_utf8_is_never_taken_for_windows_text(write):
    text = "permno,date,ticker,sector,ret\n10001,2019-10-31,AAPL,Tech,0.0125\n"
    frame = fk.read_table(write(text + "10002,2019-10-31,XOM,Energy,\u22120.034\n"))
    assert frame["ret"].tolist() == [0.0125, -0.034]


def test_pence_are_not_respelled_as_pounds(write):
    frame = fk.read_table(write("n,currency\n1,GBP\n2,GBp\n3,GBP\n"))
    assert frame["currency"].tolist() == ["GBP", "GBp", "GBP"]


def test_a_quoted_separator_does_not_hide_a_short_row(write):
    with pytest.raises(fk.InputError, match="line 3 has 2 fields"):
        fk.read_table(write('a,name,x\n1,"Apple, Inc",2\n2,3\n3,IBM,4\n'))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_blocks_and_threads_do_not_change_the_result(write, small_blocks, encoding):
    names = [f'é "{n}",\nand more' if n % 3 else "ü" for n in range(600)]
    frame = pd.DataFrame({"n": range(600), "name": names, "x": np.arange(600) / 7})
    path = write(gzip.compress(frame.to_csv(index=False).encode(encoding)), "data.csv.gz")
    one = fk.read_table(path, threads=1)
    assert_frame_equal(one, frame, rtol=1e-14)
    path = write(frame.to_csv(index=False).encode(encoding))
    assert_frame_equal(fk.read_table(path, threads=2), one, check_exact=True)


def test_names_are_the_users_own(write):
    path = write("PERMNO, Date ,B/M,R&D_%,ret.0.1.m,<b>,=1+1\n1,199301,1,2,3,4,5\n")
    panel = fk.read_panel(path, entity="PERMNO", time="Date")
    assert panel.columns == ["B/M", "R&D_%", "ret.0.1.m", "<b>", "=1+1"]
    panel = fk.read_panel(path, entity="permno", time="date", columns=["=1+1", "b/M"])
    assert panel.to_pandas().columns.tolist() == ["permno", "date", "=1+1", "b/M"]
    assert panel.series("b/M").tolist() == [1]
    both = fk.read_table(write("bm,BM\n1,2\n"), columns=["BM"])
    assert both.to_dict("list") == {"BM": [2]}


def test_where_keeps_rows(write):
    panel = read(write(CLEAN), where={"NAME": "Apple, Inc", "shares": [120500, 1]}, columns="ret")
    assert panel.to_pandas()["ret"].tolist() == [-0.25, 1.5]
    assert "2 rows were left out by where=." in panel.notes
    assert len(read(write(CLEAN), where={"firm": 1004})) == 2


def test_options_of_panel_pass_through(write):
    path = write("firm,date,ret\n1,02/01/1993,-99\n1,02/01/1993,0.5\n1,03/01/1993,-99\n")
    with pytest.raises(fk.InputError, match="date_format="):
        read(path)
    frame = read(path, date_format="%m/%d/%Y", duplicates="last", missing_values=-99).to_pandas()
    assert frame["date"].astype(str).tolist() == ["1993-02", "1993-03"]
    np.testing.assert_array_equal(frame["ret"], [0.5, np.nan])
    counted = write("firm,date\n1,12084\n1,12112\n")
    with pytest.raises(fk.InputError, match="origin="):
        read(counted)
    assert str(read(counted, origin="sas").periods[0]) == "1993-01"


def test_other_encodings_on_request(write):
    path = write("代码,收益\n1,0.5\n".encode("gbk"))
    assert fk.read_table(path, encoding="gbk").columns.tolist() == ["代码", "收益"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (HEADER + "\n", {}, "no rows"),
        ("one column\n1\n", {}, "sep="),
        (b"PAR1\0\0\x15\x04,,", {}, "not text"),
        (CLEAN, {"columns": ["rett"]}, "Did you mean 'ret'"),
        (CLEAN.replace("cap", "ret"), {}, "2 columns are named 'ret'"),
        (CLEAN, {"decimal": ";"}, "decimal="),
        (CLEAN, {"encoding": "klingon"}, "encoding="),
        ((CLEAN + "é").encode()[:-1], {"encoding": "utf-8"}, "not text"),
        (CLEAN, {"encoding": "ascii"}, "encoding="),
        (CLEAN, {"layout": "crps"}, "'crsp'"),
        (CLEAN, {"where": "ret > 0"}, "dict"),
        (CLEAN, {"where": {"name": "IBM"}}, "No row is left"),
        (CLEAN, {"sheet": 0}, "not an Excel file"),
        (CLEAN + BODY, {}, "duplicate"),
    ],
)
def test_refusals_name_the_cause(write, content, options, message):
    with pytest.raises(fk.InputError, match=message):
        read(write(content), **options)


def test_only_local_files_are_read(tmp_path, write):
    with pytest.raises(fk.InputError, match="only local files"):
        read("nothing://data.csv")
    for path in (tmp_path, tmp_path / "absent.csv", EXPECTED):
        with pytest.raises(fk.InputError):
            read(path)
    with pytest.raises(fk.InputError, match="entity= and time="):
        fk.read_panel(write(CLEAN))


def test_a_file_too_large_for_memory_is_refused_at_its_first_block(write, monkeypatch):
    monkeypatch.setattr("factorkit._checks.memory_limit", lambda: 100)
    with pytest.raises(fk.InputError, match="memory.*columns="):
        read(write(CLEAN))


def test_a_file_of_gaps_is_judged_by_its_cells_before_any_is_read(write, monkeypatch):
    path = write(",".join(f"x{n}" for n in range(100)) + "\n" + ("1,2" + "," * 98 + "\n") * 10_000)
    monkeypatch.setattr("factorkit._checks.memory_limit", lambda: 5 * path.stat().st_size)
    monkeypatch.setattr("factorkit.panel.readers.delimited.read_csv", None)
    with pytest.raises(fk.InputError, match="memory.*columns="):
        fk.read_table(path)


@pytest.mark.parametrize("pack", [gzip, bz2])
def test_an_archive_too_large_for_memory_is_refused_before_it_is_parsed(write, monkeypatch, pack):
    text = b"x,y\n" + b"1.5,2.5\n" * 50_000
    path = write(pack.compress(text), "data.csv.gz" if pack is gzip else "data.csv.bz2")
    monkeypatch.setattr("factorkit._checks.memory_limit", lambda: 1e6)
    monkeypatch.setattr("factorkit.panel.readers.delimited.read_csv", None)
    with pytest.raises(fk.InputError, match="memory.*columns="):
        fk.read_table(path)


def test_an_archive_that_only_begins_like_a_large_one_is_read(write, monkeypatch):
    values = np.append(np.zeros(25_000), np.random.default_rng(0).random(25_000))
    frame = pd.DataFrame({"x": values, "y": values})
    path = write(gzip.compress(frame.to_csv(index=False).encode()), "data.csv.gz")
    monkeypatch.setattr("factorkit._checks.memory_limit", lambda: 1.7e6)
    monkeypatch.setattr("factorkit.panel.readers.delimited.UNPACKED_BYTES", 150_000)
    assert fk.read_table(path)["y"].tolist() == values.tolist()


def test_a_kept_traceback_does_not_hold_blas_to_one_thread(write, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("factorkit.panel.readers.gathering.read_numbers", interrupt)
    users = scheduler._state.blas_users
    with pytest.raises(KeyboardInterrupt) as kept:
        fk.read_table(write("x,y\n1.5,2.5\n"))
    assert kept.tb and scheduler._state.blas_users == users


def test_exponents_do_not_make_a_thousands_mark_a_decimal_sign(write):
    with pytest.raises(fk.InputError, match="decimals or thousands"):
        fk.read_table(write('name,x\na,5e-3\nb,"1,234"\n'))


def test_starmine(reference_dir, starmine):
    path = reference_dir / "data" / "starmine_1995.csv.gz"
    with pytest.raises(fk.InputError, match="64 repeat"):
        fk.read_panel(path, entity="id", time="date")
    frame = fk.read_table(path)
    expected = starmine[frame.columns]
    assert_frame_equal(frame.where(frame.notna(), np.nan), expected, check_dtype=False)


@given(
    st.lists(st.floats(allow_nan=False, width=64), min_size=1, max_size=8),
    st.sampled_from([(",", "."), ("\t", "."), (";", ","), (";", ".")]),
)
def test_numbers_survive_the_round_trip(tmp_path_factory, values, dialect):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    frame = pd.DataFrame({"x": [0.5, *values], "y": 1})
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    assert_frame_equal(fk.read_table(path), frame, rtol=1e-14, atol=0)


PIECES = [*',;\t|"\n\r .-%$(e0159CNé\0', "\n\n", "NA", "1e300", "1e-400", "199301", ",,", "\ufeff"]
SEEDS = [
    CLEAN,
    EUROPEAN,
    "PERMNO,date,RET,DLRET,PRC,SHROUT\n1,19930129,C,,-5,10\n1,19930226,0.1,-0.5,0,10\n",
    "This file was created\n\n,Mom\n192701, 0.57\n192702,-99.99\n\nAnnual Factors\n,Mom\n1927, 2\n",
    "time,A,B\n2018-03-21 09:00Z,1,\n2018-03-21 09:01Z,2,3\n",
    "firm,date\n",
    "",
]


def test_extreme_files_give_a_result_or_an_input_error(tmp_path):
    answers = []

    @settings(max_examples=150, derandomize=True)
    @given(
        st.sampled_from(SEEDS),
        st.lists(
            st.tuples(st.integers(0, 250), st.integers(0, 4), st.sampled_from(PIECES)), max_size=5
        ),
    )
    def damage(text, edits):
        for start, size, piece in edits:
            start %= len(text) + 1
            text = text[:start] + piece + text[start + size :]
        (path := tmp_path / "damaged.csv").write_bytes(text.encode())
        for reader in (read, fk.read_panel, fk.read_table, fk.read_wide, fk.read_bars):
            try:
                answers.append(reader(path))
            except fk.InputError as error:
                assert not isinstance(error.__cause__, AssertionError | IndexError | TypeError)

    damage()
    assert len(answers) > 25


def test_an_ellipsis_keeps_the_other_columns(write):
    frame = fk.read_table(write("a,B/M,Ret\n1,2,3\n"), columns=[..., "rEt"])
    assert frame.columns.tolist() == ["a", "B/M", "rEt"]


def test_text_that_was_guarded_from_spreadsheets_comes_back(write):
    frame = fk.read_table(write("'=1+1,name\n1,'@home\n2,'t Hooft\n"))
    assert frame.to_dict("list") == {"=1+1": [1, 2], "name": ["@home", "'t Hooft"]}
