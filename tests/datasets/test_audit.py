import itertools
import json

import pytest
from typer.testing import CliRunner

from kerasnames.cli.data import app
from kerasnames.datasets.audit import audit_rows
from kerasnames.datasets.cleaning import clean_rows
from kerasnames.datasets.labelled import from_groups
from kerasnames.datasets.sources import read_labelled
from kerasnames.errors import InputError


def generate_names(suffix, count=100):
    prefixes = itertools.product("BDKLMNPRST", "aeiou", "lmnr")
    return ["".join(prefix) + suffix for prefix in itertools.islice(prefixes, count)]


def make_rows(**extra_names):
    """Return 100 clean names for each of three labels, plus `extra_names` by label."""
    names_by_label = {
        "Polish": generate_names("ski"),
        "Czech": generate_names("ek"),
        "Greek": generate_names("akis"),
    }
    for label, names in extra_names.items():
        names_by_label.setdefault(label, []).extend(names)
    return from_groups(names_by_label, "test")


def get_finding_kinds(rows):
    return {finding.kind for finding in audit_rows(rows).findings}


def test_audit_rows_has_no_findings_for_clean_names():
    rows = make_rows(Czech=["O’Neil", "Doe, Jane", "Dvořák", "Åse", "王芳", "St. Clair"])
    assert audit_rows(rows).format_summary() == []
    assert clean_rows(rows).names == rows.names


@pytest.mark.parametrize(
    ("extra_names", "kind", "expected_count", "expected_example"),
    [
        ({"Czech": ["BALEK", " balek"]}, "duplicates", 2, "100 distinct names in 102 rows"),
        ({"Czech": ["balski"]}, "several_labels", 1, "'Balski' ('Polish', 'Czech')"),
        ({"czech": ["Novak"]}, "label_spellings", 1, "'Czech' / 'czech'"),
        ({"Czech.": ["Novak"]}, "label_spellings", 1, "'Czech' / 'Czech.'"),
        ({"Ｃｚｅｃｈ": ["Novak"]}, "label_spellings", 1, "'Czech' / 'Ｃ"),
        ({'"Czéch"': ["Novak"]}, "label_spellings", 1, "'Czech' / "),
        ({"Czech": ["A (Czech)", "czech_b", "C - CZECH"]}, "label_in_name", 3, "'A (Czech)'"),
        ({"Czech": ["Jan De Luca", "DeLuca, Jan"]}, "duplicates", 1, "101 distinct names in 102"),
        ({"Czech": ["Lu:", "Maxa/B", "Raf1", "PeÃ±a"]}, "odd_characters", 4, "'Lu:'"),
        ({"Czech": ["Lytkin,", "See "]}, "stray_edges", 2, "'Lytkin,'"),
        ({"Czech": ["Back To Top"] * 23 + ["Home"] * 9}, "suspicious_repeats", 2, "23 times"),
        ({"Czech": ["", "12345", "---"]}, "no_letters", 3, "''"),
        ({"Czech": ["a" * 201]}, "too_long", 1, "aaa..."),
        ({"Czech": ["a" * 40, "X"]}, "length_outliers", 2, "aaa"),
        ({"Czech": ["Unknown", "N/A"]}, "placeholders", 2, "Unknown"),
        ({"Welsh": ["Pugh"]}, "rare_labels", 1, "'Welsh' (1 name)"),
        (
            {"Welsh": generate_names("yn", 200) + generate_names("ys", 200)},
            "dominant_labels",
            1,
            "57%",
        ),
    ],
)
def test_audit_rows_detects_each_problem_kind(extra_names, kind, expected_count, expected_example):
    findings = audit_rows(make_rows(**extra_names)).findings
    finding = {finding.kind: finding for finding in findings}[kind]
    assert finding.count == expected_count and expected_example in finding.examples[0]


def test_audit_rows_accepts_signs_numbers_and_initials():
    labels = ["A+", "A-", "+ve", "-ve", "1.5", "15", "1-2", "12", "C", "C#"]
    rows = from_groups({label: [f"Jo {label[0]} Ng", "Al", "Bo"] for label in labels}, "test")
    assert not {"label_spellings", "label_in_name"} & get_finding_kinds(rows)


def test_clean_rows_keeps_every_spelling_of_a_name():
    spellings = ["Ana Peña", "Ana Pena", "Peña Ana"]
    assert set(spellings) <= set(clean_rows(make_rows(Czech=spellings)).names)


def test_audit_rows_does_not_flag_zipf_distributed_names():
    names = [name for rank, name in enumerate(generate_names("ek"), 1) for _ in range(300 // rank)]
    assert "suspicious_repeats" not in get_finding_kinds(make_rows(Czech=names))


def test_audit_rows_accepts_data_without_usable_names():
    assert (
        audit_rows(from_groups({"a": ["", "1"]}, "test"))
        .format_summary()[0]
        .startswith("2 rows with no")
    )


def test_clean_rows_drops_invalid_rows_and_sums_weights():
    extra_names = ["Back To Top"] * 24 + ["Nowak,"] * 12 + ["Raf1", "---", "Balek"]
    rows = clean_rows(make_rows(Polish=extra_names, POLISH=["nowak"]))
    weights = dict(zip(zip(rows.names, rows.labels, strict=True), rows.weights, strict=True))
    assert len(weights) == len(rows.names) == 302
    assert weights["Nowak", "Polish"] == 13
    assert weights["Balek", "Polish"] == weights["Balek", "Czech"] == 1


def test_audit_serializes_to_documented_json_keys():
    result = audit_rows(from_groups({"a": ["Lee", "Lee", "Ng"]}, "test")).to_dict()

    assert list(result) == ["source", "rows", "distinct_names", "labels", "findings"]
    assert (result["source"], result["rows"], result["distinct_names"]) == ("test", 3, 2)
    assert result["labels"] == {"a": {"rows": 3, "distinct_names": 2, "share": 1.0}}
    assert list(result["findings"][0]) == ["kind", "count", "message", "examples"]
    assert result["findings"][-1] == {
        "kind": "rare_labels",
        "count": 1,
        "message": "1 rare label",
        "examples": ["'a' (2 names)"],
    }


def test_audit_command_writes_readable_cleaned_copy(write_file, tmp_path):
    input_path = write_file("name,label\nLee,a\nLEE,a\n[bold]Ng,b\nLi,b\n")
    output_path = tmp_path / "copy.csv"
    result = CliRunner().invoke(
        app, ["audit", str(input_path), "--json", "--output", str(output_path)]
    )
    assert json.loads(result.stdout)["findings"][0]["kind"] == "duplicates"
    rows = read_labelled(output_path)
    assert (rows.names, rows.weights.tolist()) == (["Lee", "Li"], [2, 1])
    assert "[bold]Ng" in CliRunner().invoke(app, ["audit", str(input_path)]).stdout
    with pytest.raises(InputError, match="also the input"):
        CliRunner().invoke(
            app, ["audit", str(input_path), "--output", str(input_path)], catch_exceptions=False
        )


def test_list_and_fetch_commands_print_credit(write_file):
    write_file("Ng, Chinese\n", "public/name2lang.txt")
    datasets = json.loads(CliRunner().invoke(app, ["list", "--json"]).stdout)["sets"]
    assert all(dataset["credit"] for dataset in datasets)
    assert "nana-train" in CliRunner().invoke(app, ["list"]).stdout
    fetched = json.loads(CliRunner().invoke(app, ["fetch", "name2lang", "--json"]).stdout)
    assert fetched["rows"] == 1 and "Sean Robertson" in fetched["credit"]
