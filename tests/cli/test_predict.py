import csv
import io
import json
import os
import pty
import subprocess
import sys
from dataclasses import replace

import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from kerasnames.bundle.model import CalibrationSummary, Metadata
from kerasnames.bundle.store import write_assets
from kerasnames.cli.predict import predict
from kerasnames.cli.prefetch import choose_process_count
from kerasnames.errors import InputError
from kerasnames.inference.predictor import load
from kerasnames.tables import streams
from kerasnames.threads import get_thread_count

PEOPLE_CSV = "id,Name,note\n007,Müller,=1+1\n008,,x\n009,Null,+44 20 7946\n010,Müller,\n011,---,\n"
PROGRAM = "import typer; from kerasnames.cli.predict import predict; typer.run(predict)"


@pytest.fixture(scope="module")
def model_directory(tiny_model, tmp_path_factory):
    calibration = CalibrationSummary(1001, [0.3, 0.3, 0.4], [0.2] * 1001, 0.001)
    directory = tmp_path_factory.mktemp("models") / "model"
    write_assets(replace(tiny_model, metadata=Metadata(calibration=calibration)), directory)
    return directory


@pytest.fixture
def run_predict(model_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "people.csv").write_text(PEOPLE_CSV, encoding="utf-8")
    app = typer.Typer()
    app.command()(predict)

    def run_command(*arguments, stdin=None):
        return CliRunner().invoke(
            app, [str(model_directory), *arguments], stdin, catch_exceptions=False
        )

    return run_command


def parse_csv(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_predict_prints_table_and_caveat_once_for_name_arguments(run_predict, model_directory):
    result = run_predict("Nakamura", "\x1b[31mSato", "123")
    lines = [line.split() for line in result.stdout.splitlines()]
    label, probability, _ = load(model_directory).classify(["Nakamura"]).iloc[0]

    assert lines[0] == ["name", "prediction", "probability", "status"]
    assert lines[1] == ["Nakamura", label, f"{probability:.3f}", "ok"]
    assert lines[2][0] == r"\x1b[31mSato" and lines[3][-1] == "no_letters"
    assert result.stderr.count("names, not people") == 1


def test_predict_keeps_every_row_and_column(run_predict):
    rows = parse_csv(run_predict("--input", "people.csv").stdout)

    assert [row["id"] for row in rows] == ["007", "008", "009", "010", "011"]
    assert [row["note"] for row in rows] == ["'=1+1", "x", "+44 20 7946", "", ""]
    assert [row["status"] for row in rows] == ["ok", "empty", "ok", "ok", "no_letters"]
    assert rows[1]["prediction"] == ""


def test_predict_reads_selected_sheet_and_reports_name_column(run_predict):
    with pd.ExcelWriter("book.xlsx") as workbook:
        pd.DataFrame({"name": ["Lee"]}).to_excel(workbook, sheet_name="Few")
        pd.DataFrame({"Author": ["Sato", "Ng"]}).to_excel(workbook, sheet_name="All")
    result = run_predict("--input", "book.xlsx", "--sheet", "All")

    assert [row["Author"] for row in parse_csv(result.stdout)] == ["Sato", "Ng"]
    assert "Read names from 'Author'." in result.stderr


def test_predict_keeps_blank_lines_and_null_like_names_from_stdin(run_predict):
    rows = parse_csv(run_predict("--input", "-", stdin="Na\nNan\n\nNull\nNone\nTrue\n").stdout)

    assert [row["name"] for row in rows] == ["Na", "Nan", "", "Null", "None", "True"]
    assert [row["status"] for row in rows] == ["ok", "ok", "empty", "ok", "ok", "ok"]


def test_predict_preserves_order_across_chunks(run_predict, model_directory, surnames, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 200)
    names = surnames["Polish"]
    rows = json.loads(run_predict("--input", "-", "--json", stdin="\n".join(names)).stdout)

    assert [row["name"] for row in rows] == names
    expected = load(model_directory).predict_proba(names).max(1)
    assert [row["probability"] for row in rows] == pytest.approx(expected, abs=2e-6)


def test_predict_preserves_jsonl_source_text_across_subchunks(run_predict, monkeypatch):
    monkeypatch.setattr("kerasnames.cli.predict._MAX_OUTPUT_CELLS", 6)
    lines = [f'{{"name": "Sato", "price": {index}.10}}' for index in range(5)]
    result = run_predict("--input", "-", "--format", "jsonl", stdin="\n".join(lines)).stdout

    assert [line.split(', "prediction')[0] + "}" for line in result.splitlines()] == lines


def test_predict_options_match_python_api(run_predict, model_directory, tmp_path):
    (tmp_path / "prior.csv").write_text("German,8\n*,2\n")
    flags = ["--top-k", "2", "--threshold", "0.7", "--coverage", "0.9", "--prior", "prior.csv"]
    names = ["Nakamura", "Peña", "Nowak", "7"]
    lines = run_predict(*names, *flags, "--format", "jsonl").stdout.splitlines()
    expected = load(model_directory).classify(
        names, top_k=2, threshold=0.7, coverage=0.9, prior="prior.csv"
    )
    result = pd.DataFrame(map(json.loads, lines)).drop(columns="name")
    result["label_set"] = result["label_set"].map(tuple)

    pd.testing.assert_frame_equal(result, expected, check_dtype=False, atol=1e-6)


@pytest.mark.parametrize(
    ("suffix", "reader"),
    [("csv.gz", pd.read_csv), ("parquet", pd.read_parquet), ("xlsx", pd.read_excel)],
)
def test_predict_writes_output_file_and_json_summary(run_predict, suffix, reader):
    result = run_predict(
        "--input", "people.csv", "--output", f"out.{suffix}", "--coverage", "0.9", "--json"
    )
    first_row = reader(f"out.{suffix}").iloc[0]

    assert json.loads(result.stdout)["statuses"] == {"ok": 3, "empty": 1, "no_letters": 1}
    labels = first_row["label_set"] if suffix == "parquet" else json.loads(first_row["label_set"])
    assert labels[0] == first_row["prediction"]


@pytest.mark.parametrize(
    ("input_headers", "prefix"),
    [("Status", "kerasnames_"), ("prediction,kerasnames_status", "kerasnames_kerasnames_")],
)
def test_predict_prefixes_headers_that_collide_with_input(run_predict, input_headers, prefix):
    header = run_predict(
        "--input", "-", stdin=f"name,{input_headers}\nSato,x\n"
    ).stdout.splitlines()[0]
    assert header == f"name,{input_headers},{prefix}prediction,{prefix}probability,{prefix}status"


def test_predict_outputs_no_rows_for_header_only_input(run_predict):
    assert json.loads(run_predict("--input", "-", "--json", stdin="id,name\n").stdout) == []
    assert (
        run_predict("--input", "-", "--format", "table", stdin="name\n").stdout.split()[-1]
        == "status"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Pass names or --input"),
        ("Sato --input people.csv", "not both"),
        ("people.csv", "Use --input people.csv"),
        ("Pe\udcf1a", "terminal's encoding"),
        ("Sato --format xml", "--format must be one of"),
        ("Sato --format csv --json", "Pass only one of them"),
        ("Sato --coverage 90", "such as 0.9"),
        ("--input people.csv --output people.csv", "also the input"),
        ("Sato --prior prior.csv --output prior.csv", "also the input"),
        ("--input people.csv --name-column who --output out.csv", "no column 'who'"),
    ],
)
def test_predict_rejects_invalid_arguments_and_changes_no_file(
    run_predict, tmp_path, arguments, message
):
    (tmp_path / "prior.csv").write_text("*,1\n")
    original_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=message):
        run_predict(*arguments.split())
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_contents


def test_predict_leaves_no_output_after_parse_error_in_late_chunk(
    run_predict, tmp_path, monkeypatch
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 200)
    with pytest.raises(InputError, match="quote"):
        run_predict(
            "--input", "-", "--output", "out.csv", stdin="id,name\n" + "1,Sato\n" * 200 + '2,"Li'
        )
    assert [path.name for path in tmp_path.iterdir()] == ["people.csv"]


def test_predict_needs_no_slow_import_or_utf8_locale(model_directory):
    ascii_environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", PROGRAM, model_directory, "--input", "-"],
        input="田中\n",
        env=os.environ | ascii_environment,
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}

    assert [(row["name"], row["status"]) for row in parse_csv(result.stdout)] == [("田中", "ok")]
    assert "numpy" in imported
    assert not imported & {"tensorflow", "keras", "pandas", "scipy", "sklearn", "pyarrow"}


def test_predict_shows_progress_on_terminal(run_predict, model_directory):
    controller_descriptor, terminal_descriptor = pty.openpty()
    command = [
        sys.executable,
        "-c",
        PROGRAM,
        model_directory,
        "--input",
        "people.csv",
        "--output",
        "o.csv",
    ]
    subprocess.run(
        command, stderr=terminal_descriptor, env=os.environ | {"TERM": "xterm"}, check=True
    )
    terminal_output = os.read(controller_descriptor, 100_000).decode()
    os.close(controller_descriptor)
    os.close(terminal_descriptor)

    assert "100%" in terminal_output and "5 rows" in terminal_output


@pytest.fixture
def large_file(names, tmp_path):
    """A file that is large enough to be predicted in two processes."""
    path = tmp_path / "large.csv"
    rows = pd.DataFrame({"name": [*names, "12345"] * 10, "note": "x" * 120})
    rows.to_csv(path, index_label="id")
    return path


def test_predict_preserves_order_and_results_across_processes(model_directory, large_file):
    command = [sys.executable, "-c", PROGRAM, model_directory, "--input", large_file]
    result = subprocess.run(command, capture_output=True, check=True)
    rows = pd.read_csv(io.BytesIO(result.stdout), na_filter=False, dtype={"name": str})
    expected = load(model_directory).classify(rows["name"])

    can_fork = get_thread_count() > 1 and sys.platform == "linux"
    assert choose_process_count(str(large_file)) == 2 or not can_fork
    assert rows["id"].tolist() == list(range(20_010))
    assert rows["status"].tolist() == expected["status"].tolist()
    assert (rows["probability"] - expected["probability"]).abs().max() < 1e-5


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
def test_prefetch_predictions_reports_worker_crash():
    program = (
        "import os; from kerasnames.cli.prefetch import prefetch_predictions\n"
        "with prefetch_predictions(lambda names: os._exit(1), 2) as map_chunks:\n"
        "    list(map_chunks([['a']], list))"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "InputError: A worker process crashed" in result.stderr
