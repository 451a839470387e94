import pandas as pd
import pytest

from kerasnames.datasets.sources import read_labelled
from kerasnames.errors import InputError
from kerasnames.tables.reader import open_table
from kerasnames.training.data import TrainingData

GIVEN, FAMILY, FULL_OR_GIVEN = ["given"], ["family"], ["full", "given"]


def read_first_name(path, name_parts, **options):
    with open_table(path, **options) as table:
        table.input_name_parts = name_parts
        return table.get_names(next(iter(table)))[0]


@pytest.mark.parametrize(
    ("text", "name_parts", "name"),
    [
        ("first_name,last_name\nAnna,Nowak", GIVEN, "Anna"),
        ("Last Name;First Name;Middle Name\nNowak;Anna;Maria", GIVEN, "Anna"),
        ("first_name,last_name\nAnna,Nowak", FAMILY, "Nowak"),
        ("first_name,last_name\nAnna,Nowak", FULL_OR_GIVEN, "Anna Nowak"),
        ("first_name,last_name\nAnna,Nowak", None, "Anna Nowak"),
        ("name,surname\nAnna,Nowak", GIVEN, "Anna"),
        ("Vorname,Name\nAnna,Nowak", FAMILY, "Nowak"),
        ("full_name,first_name,last_name\nAnna Nowak,Anna,Nowak", GIVEN, "Anna"),
        ("full_name,first_name,last_name\nAnna Nowak,Anna,Nowak", FULL_OR_GIVEN, "Anna Nowak"),
        ("name,city\nAnna Nowak,Kraków", GIVEN, "Anna Nowak"),
    ],
)
def test_table_selects_input_name_parts(write_file, text, name_parts, name):
    assert read_first_name(write_file(text), name_parts) == name


@pytest.mark.parametrize("name_parts", [GIVEN, FULL_OR_GIVEN])
def test_table_rejects_surname_column_unless_requested(write_file, name_parts):
    path = write_file("id,surname\n1,Nowak\n")

    with pytest.raises(InputError, match=r"given names, and .* has only 'surname'"):
        read_first_name(path, name_parts)
    assert read_first_name(path, name_parts, name_column="surname") == "Nowak"


@pytest.mark.parametrize(
    ("header", "name_parts"), [("Last name", FAMILY), ("prénom", GIVEN), ("name", None)]
)
def test_training_data_records_name_part_from_header(labelled_rows, header, name_parts):
    rows = read_labelled(pd.DataFrame({header: labelled_rows.names, "label": labelled_rows.labels}))

    assert TrainingData.from_rows(rows).input_name_parts == name_parts
