import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from kerasnames.datasets.cleaning import clean_rows, write_labelled
from kerasnames.datasets.sources import read_labelled
from kerasnames.errors import InputError
from kerasnames.tables.chunks import Chunk
from kerasnames.tables.writers import FORMATS, open_writer
from kerasnames.text.folding import detect_script

EXPECTED_PAIRS = [("Null", "NA"), ("Peña", "Spanish"), ("Nan", "NA")]
CLEAN_CSV = "name,label\nNull,NA\nPeña,Spanish\nNan,NA\n"


def read_pairs(data, **options):
    """Return the rows of `read_labelled` as (name, label) tuples."""
    rows = read_labelled(data, **options)
    return list(zip(rows.names, rows.labels, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        CLEAN_CSV.replace("name,label", "SURNAME,Language").replace(",", ";"),
        CLEAN_CSV.replace("name,label", "wer,label"),
        CLEAN_CSV.replace("name,label", "wer,woher"),
        CLEAN_CSV.replace("name,label", "nombre,origen"),
        CLEAN_CSV + "Total,\nPage 1 of 1\n",
        CLEAN_CSV.replace("name,label", "name,woher"),
        "Null, NA\nPeña, Spanish\n\nNan, NA",
        "Null\tNA\nPeña\tSpanish\nNan\tNA\n",
        "Surnames of 2024\nNull,NA\nPeña,Spanish\nNan,NA\n",
        ",class,name\n0,NA,Null\n1,Spanish ,Peña\n2,NA,Nan\n3,,Lee\n",
        "".join(f'{{"name": "{name}", "label": "{label}"}}\n' for name, label in EXPECTED_PAIRS),
    ],
)
def test_read_labelled_returns_same_rows_for_every_layout(write_file, content):
    assert read_pairs(write_file(content)) == EXPECTED_PAIRS


def test_read_labelled_keeps_total_row_and_repeated_header(write_file):
    rows = read_labelled(write_file(CLEAN_CSV + "name,label\nTotal,3\n"))
    assert rows.labels[3:] == ["label", "3"] and "repeated header" in rows.notes[-1]


def test_read_labelled_rejects_nested_label(write_file):
    with pytest.raises(InputError, match="'label' holds lists or objects"):
        read_labelled(write_file('[{"name": "Al", "label": "a"}, {"name": "Bo", "label": ["b"]}]'))


@pytest.mark.parametrize("header", [None, "", "old,new\n", "label,region\n", "alt,neu\n"])
def test_relabel_rejects_unknown_old_label_if_strict(write_file, header):
    relabel = {"Spansh": "Romance", "NA": "Other"}
    if header is not None:
        relabel = write_file(header + "Spansh,Romance\nNA,Other\n", "map.csv")
    with pytest.raises(InputError, match=r"does not have: 'Spansh'\..*omits 'Spanish'"):
        read_labelled(write_file(CLEAN_CSV), relabel=relabel)
    rows = read_labelled(write_file(CLEAN_CSV), relabel=relabel, strict_relabel=False)
    assert rows.labels == ["Other", "Spanish", "Other"]


def test_relabel_accepts_unknown_old_label_if_every_label_is_mapped(write_file):
    rows = read_labelled(
        write_file(CLEAN_CSV), relabel={"NA": "NA", "Spanish": "Romance", "French": "x"}
    )
    assert rows.labels == ["NA", "Romance", "NA"] and "'French'" in rows.notes[-1]


def test_read_labelled_splits_headerless_pairs_at_last_comma(write_file):
    path = write_file("Abreu, Portuguese\nLytkin,, Russian\nDoe, Jane, English\nLu:, Chinese\n")
    assert read_labelled(path).names == ["Abreu", "Lytkin,", "Doe, Jane", "Lu:"]


def test_read_labelled_keeps_first_row_that_resembles_header(write_file):
    content = "name,word\ntable,word\nann,name\nfirst,word\nbob,name\n"
    assert read_pairs(write_file(content)) == [tuple(line.split(",")) for line in content.split()]


def test_read_labelled_keeps_first_name_that_is_also_a_column_name(write_file):
    body = "".join(f"Ng{i},Chinese\n" for i in range(200))
    assert read_pairs(write_file("Lang,German\nRoth,German\n" + body))[0] == ("Lang", "German")


def test_read_labelled_detects_header_with_unknown_column_names(write_file):
    body = "".join(f"{name}{i},{name}\n" for name in "ab" for i in range(5))
    rows = read_labelled(write_file("wer,woher\n" + body))
    assert Counter(rows.labels) == {"a": 5, "b": 5} and rows.columns["label"] == "woher"


@pytest.mark.parametrize("first_row", ["Wer,Woher", "Tran,Vietnamese"])
def test_read_labelled_requires_name_column_if_first_label_is_unique(write_file, first_row):
    path = write_file(
        f"{first_row}\n" + "Rossi,Italian\nBruno,Italian\nSato,Japanese\nKato,Japanese\n" * 2
    )
    with pytest.raises(InputError, match=r"a header or a row.*--name-column column_1"):
        read_labelled(path)
    assert len(read_pairs(path, name_column=first_row.split(",")[0])) == 8
    assert read_pairs(path, name_column="column_1")[0] == tuple(first_row.split(","))


def test_read_labelled_keeps_unique_first_label_in_comma_space_pairs(write_file):
    content = "Abreu, Portuguese\n" + "Sato, Japanese\nRossi, Italian\n" * 5
    assert read_pairs(write_file(content))[0] == ("Abreu", "Portuguese")


def test_read_labelled_keeps_first_row_if_its_label_recurs_after_sample(write_file):
    assert (
        len(
            read_pairs(write_file("Tran,Vietnamese\n" + "Sato,Japanese\n" * 1500 + "Le,Vietnamese"))
        )
        == 1502
    )


def test_read_labelled_reports_selected_columns(write_file):
    path = write_file("first_name,last_name,sex,count\nAl,Ng,M,3\n")
    rows = read_labelled(path)
    assert rows.columns == {"name": "first_name + last_name", "label": "sex", "weight": "count"}
    assert rows.notes == (
        "Read names from 'first_name' + 'last_name', labels from 'sex', weights from 'count'.",
    )
    assert "weight" not in read_labelled(path, weight_column="none").columns


@pytest.mark.parametrize("values", [("0", "4"), ("2", "weekly"), ("3", ""), ("1", "-1")])
def test_read_labelled_ignores_frequency_column_that_is_not_weights(write_file, values):
    content = "name,label,frequency\nAl,lapsed,{0}\nBo,lapsed,{0}\nCy,loyal,{1}\n".format(*values)
    rows = read_labelled(write_file(content))
    assert rows.weights.tolist() == [1, 1, 1] and "weight" not in rows.columns
    assert "Did not use column 'frequency' as weights" in rows.notes[-1]


def test_read_labelled_reports_label_excluded_by_zero_weights(write_file):
    rows = read_labelled(write_file("name,label,n\nAl,a,0\nBo,b,2\n"), weight_column="n")
    assert rows.notes[-1] == "Excluded 1 row with weight 0, including every row of 'a'."


@pytest.mark.parametrize("file_format", FORMATS)
def test_read_labelled_converts_integral_float_labels_and_excludes_nan(tmp_path, file_format):
    labels = [1.0, 1, "1.0", 0.0, float("nan"), "nan", "NaN", "NA", "Nan", "01", 1.1, "1.10"]
    with open_writer(tmp_path / f"in.{file_format}", ["name", "label"]) as write:
        write(Chunk([["Nan"] * len(labels), labels]))
    parsed_labels = read_labelled(tmp_path / f"in.{file_format}").labels
    assert parsed_labels == ["1", "1", "1", "0", "NA", "Nan", "01", "1.1", "1.10"]


@pytest.mark.parametrize("make_table", [pd.DataFrame, pa.table, pl.DataFrame])
def test_read_labelled_accepts_in_memory_tables(make_table):
    table = make_table({"name": ["Na", None, "Al", "Bo"], "label": [1.0, 0.0, None, float("nan")]})
    assert read_pairs(table) == [("Na", "1"), ("", "0")]


@pytest.mark.parametrize("file_format", FORMATS)
def test_write_labelled_round_trips_cleaned_rows(write_file, tmp_path, file_format):
    rows = clean_rows(
        read_labelled(write_file("name,label\nLee,+ve\nLee,+ve\nNg,=no\nRoy,-1\nTotal,01\n"))
    )
    write_labelled(rows, tmp_path / f"copy.{file_format}")
    reloaded = read_labelled(tmp_path / f"copy.{file_format}")
    assert (reloaded.names, reloaded.labels) == (
        ["Lee", "Ng", "Roy", "Total"],
        ["+ve", "=no", "-1", "01"],
    )
    assert reloaded.weights.tolist() == [2, 1, 1, 1]


def test_relabel_matches_equivalent_spellings(write_file):
    data_path = write_file("name,label\nRossi,Italian\nBruno,ITALIAN\nGil,1.0\nRoy,French\n")
    relabel = write_file("Italian,Romance\n1.0,one\n", "map.csv")
    assert read_labelled(data_path, relabel=relabel).labels == [
        "Romance",
        "Romance",
        "one",
        "French",
    ]


def test_read_labelled_counts_unlabelled_rows(write_file):
    rows = read_labelled(write_file("name,label\n,a\nLee,\nNg, \n", "my data.v2.csv"))
    assert (rows.names, rows.source) == ([""], "my-data.v2")
    assert rows.notes[1:] == ("Excluded 2 rows with no label.",)


@pytest.mark.parametrize(
    ("content", "weight_column", "expected_weights"),
    [
        ('name,sex,count\nAl,M,"1,200"\n', None, [1200]),
        ("name;sex;count;year\nAl;M;1.200;1990\n", None, [1200]),
        ('{"name": "Al", "sex": "M", "count": 1.234}', None, [1.234]),
        ("name,sex,frequency\nAl,M,monthly\n", None, [1]),
        ("name;label;weight\nAl;M;0,5\n", None, [0.5]),
        ("name,sex,weight\nAl,M,80\n", None, [1]),
        ("name,label,count\nAl,M,80\n", "none", [1]),
        ("Al,M\nNone,M\n", "none", [1, 1]),
        ("name,label,age,n\nAl,M,80,3\n", "n", [3]),
    ],
)
def test_read_labelled_uses_weights_only_if_explicit_or_unambiguous(
    write_file, content, weight_column, expected_weights
):
    rows = read_labelled(write_file(content), weight_column=weight_column)
    assert rows.weights.tolist() == expected_weights


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("name,sex,count\nAl,M,1.234\nBo,M,0.5\n", {}, "decimals or thousands"),
        ("name,sex,count\nAl,M,7\nBo,M,<5\n", {}, "'<5'.*--weight-column none"),
        ("Name,label\n#1,a\n#2,b\n", {}, "no letters"),
        ("Lee\nNg\n", {}, "only one column"),
        ("name,label\n", {}, "no rows"),
        ("name,sex,country\nAl,M,US\n", {}, "'sex', 'country'.*--label-column"),
        ("Mary,F,7065\nAl,M,3\n", {}, "first row is 'Mary', 'F', '7065'"),
        (CLEAN_CSV, {"label_column": "lang"}, "no column 'lang'; its columns are 'name', 'label'"),
        (CLEAN_CSV, {"name_column": "name", "label_column": "name"}, "selected twice"),
        (CLEAN_CSV, {"relabel": {"French": "x"}}, "none of the data's labels"),
        (CLEAN_CSV, {"relabel": {"NA": "", "Spanish": ""}}, "dropped every row"),
        *(
            (f"name;label;weight\nAl;a;{weight}\n", {}, "weight")
            for weight in ("-1", "1e999", "about 5", "1,234", "0")
        ),
        ("name,label\nAl," + "x" * 201, {}, "limit is 200"),
        pytest.param("".join(f"a{i},{i}\n" for i in range(2001)), {}, "2,000 distinct", id="many"),
    ],
)
def test_read_labelled_error_names_cause(write_file, content, options, message):
    with pytest.raises(InputError, match=message):
        read_labelled(write_file(content), **options)


def test_read_labelled_reads_directory_with_one_file_per_label(write_file):
    write_file("MIT License", "set/LICENSE")
    write_file("About", "set/README.txt")
    write_file("x", "set/._French.txt")
    write_file("Lefèvre\r\n\r\nRoy, Jr.".encode("cp1252"), "set/French.txt")
    directory = write_file("Ng\n", "set/Chinese.TXT").parent
    with pytest.raises(InputError, match=r"line 1 of .*French.txt"):
        read_pairs(directory)
    assert read_pairs(directory, encoding="cp1252") == [
        ("Ng", "Chinese"),
        ("Lefèvre", "French"),
        ("Roy, Jr.", "French"),
    ]


def test_read_labelled_keeps_missing_names_and_integer_labels_of_dataframe():
    frame = pd.DataFrame({"name": ["Na", None, "Al"], "label": [1, 0, None]}, index=[10, 20, 20])
    assert read_pairs(frame) == [("Na", "1"), ("", "0")]
    assert read_pairs(pd.DataFrame(EXPECTED_PAIRS)) == EXPECTED_PAIRS
    assert read_pairs(pd.DataFrame(EXPECTED_PAIRS), name_column="1", label_column="0")[0] == (
        "NA",
        "Null",
    )


@pytest.mark.parametrize("header", ["", "old,new\n", "label,region\n"])
def test_relabel_merges_and_drops_labels(write_file, header):
    data_path = write_file(CLEAN_CSV + "Roy,French\n")
    relabel = write_file(header + "NA,\nspanish,Romance\nFrench,Romance\n", "map.csv")
    assert read_pairs(data_path, relabel=relabel) == [("Peña", "Romance"), ("Roy", "Romance")]


def test_relabel_selects_columns_by_header(write_file):
    relabel = write_file("New,why,Old\nNA,swap,Spanish\nSpanish,swap,NA\n", "map.csv")
    assert read_pairs(write_file("name,label\nNg,NA\nGil,Spanish\n"), relabel=relabel) == [
        ("Ng", "Spanish"),
        ("Gil", "NA"),
    ]


def test_read_labelled_rejects_name_of_both_dataset_and_directory(
    write_file, tmp_path, monkeypatch
):
    write_file("Ng\n", "surnames/Chinese.txt")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"\./surnames"):
        read_labelled("surnames")
    assert read_pairs("./surnames") == [("Ng", "Chinese")]
    assert read_pairs("set:surnames") == read_pairs(None)
    with pytest.raises(InputError, match="no file, directory or dataset called 'surname'"):
        read_labelled("surname")


def test_surnames_dataset_is_large_balanced_and_correctly_labelled():
    rows = read_pairs(None)
    label_counts = Counter(label for _, label in rows)
    assert len(label_counts) >= 15 and max(label_counts.values()) < len(rows) / 10
    assert 5000 < len(set(rows)) == len(rows) < 12_000
    assert {detect_script(name) for name, _ in rows} == {"Latin"}
    assert {("Nakamura", "Japanese"), ("Ivanov", "Russian"), ("O'Brien", "Irish")} <= set(rows)
    english_names = {name for name, label in rows if label == "English"}
    overlap_counts = Counter(
        label for name, label in rows if name in english_names and label != "English"
    )
    assert all(count < label_counts[label] / 20 for label, count in overlap_counts.items())


@pytest.mark.parametrize(("name", "label_count"), [("name-or-word", 2), ("male-female-word", 3)])
def test_word_datasets_are_balanced_and_unambiguous(name, label_count):
    rows = read_labelled(name)
    assert list(Counter(rows.labels).values()) == [len(rows.names) // label_count] * label_count
    assert len(set(rows.names)) == len(rows.names) > 3000


def test_built_in_dataset_is_identical_in_another_process():
    script_text = (
        "from kerasnames.datasets.sources import *; print(ascii(read_labelled(None).names))"
    )
    stdout = subprocess.run(
        [sys.executable, "-c", script_text], capture_output=True, text=True
    ).stdout
    assert stdout.strip() == ascii(read_labelled(None).names)


def test_read_labelled_reads_sample_csv():
    assert len(set(read_labelled(Path(__file__).parents[2] / "data/surnames.csv").labels)) == 4
