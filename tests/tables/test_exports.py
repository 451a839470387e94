"""Files exported by other programs give the expected names, or an error that names the flag."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerasnames.errors import InputError
from kerasnames.tables import streams
from kerasnames.tables.reader import open_table

NAMES = ["Lena Novak", "Omar Haddad"]
NAME_LINES = "Lena Novak\nOmar Haddad\n"
CONTACTS = "First Name,Last Name,Amount\nLena,Novak,20\nOmar,Haddad,8\n"


@pytest.mark.parametrize(
    "content",
    [
        *(
            f"{heading}\n{NAME_LINES}"
            for heading in ("Author", "Employees", "Person", "wer", "ФИО")
        ),
        f"Imię i nazwisko\n{NAME_LINES}",
        f"Nom complet\n{NAME_LINES}",
        f"Guest list\nName\n{NAME_LINES}",
        "Pupil,School Name,Year\nLena Novak,Oak Hill,9\nOmar Haddad,Elm Park,8\n",
        "Name,Paid,Shipping Name\n#17,9.50,Lena Novak\n#18,3.00,Omar Haddad\n",
        "Name,Customer\nSO-17,Lena Novak\nSO-18,Omar Haddad\n",
        "name,first,last\nLena Novak,2011,2014\nOmar Haddad,2009,2020\n",
        "name,manager,city\nLena Novak,Pat Lee,New York\nOmar Haddad,Sam Roy,San Jose\n",
        "customer_name,job_title,member\nLena Novak,Head Chef,yes\nOmar Haddad,Bus Driver,no\n",
        "Name of student,Father's Name ID\nLena Novak,7\nOmar Haddad,8\n",
        "Billing First Name,Billing Last Name\nLena,Novak\nOmar,Haddad\n",
        "Name (last),Name (first)\nNovak,Lena\nHaddad,Omar\n",
        "first_name,last_name,parent_first_name\nLena,Novak,Eva\nOmar,Haddad,Ali\n",
        "Familienname;Vorname\nNovak;Lena\nHaddad;Omar\n",
        "Фамилия;Имя\nNovak;Lena\nHaddad;Omar\n",
        "prénom;nom de famille\nLena;Novak\nOmar;Haddad\n",
        "Nom;Ville\nLena Novak;Brno\nOmar Haddad;Tunis\n",
        " id | name\n----+-----\n  1 | Lena Novak\n  2 | Omar Haddad\n",
        ",name\n0,Lena Novak\n1,Omar Haddad\n",
        "Report name:,Members\nRun by,Pat Lee\n\nid,name\n1,Lena Novak\n2,Omar Haddad\n",
        "Person,,Sale\n" + CONTACTS,
    ],
)
def test_open_table_reads_only_names_from_export(write_file, read_names, content):
    assert read_names(write_file(content)) == NAMES


@pytest.mark.parametrize(
    ("footer", "expected"),
    [
        (
            '\n\n"Open deals"\n"Run by Pat Lee 1/2/2026"\n',
            ["Open deals", "Run by Pat Lee 1/2/2026"],
        ),
        (",,\nQuarterly report,,\nSecret,,\n" + ",,\n" * 100, ["Quarterly report", "Secret"]),
        ("\nCopyright Acme, Inc.\n", ["Copyright Acme  Inc."]),
        ("\nErstellt am 2.1.2026\n\nSeite 1 von 1", ["Erstellt am 2.1.2026", "Seite 1 von 1"]),
        ("\nExported by:,Pat Lee\n", ["Exported by: Pat Lee"]),
        ("Total,,28\n", ["Total"]),
        ("TOTAL,28\n", ["TOTAL 28"]),
        (",Summe,28\n", ["Summe"]),
        ("\nKokku,,28\n", ["Kokku"]),
        ("\nVertraulich\n", ["Vertraulich"]),
        ("Grand Total (2 records)\n", ["Grand Total (2 records)"]),
        ("Sum,,28\nPrepared by Pat,,\n*** END ***\n", ["Sum", "Prepared by Pat", "*** END ***"]),
        ("(2 rows)\n", ["(2 rows)"]),
        ("Stand: 2. Januar\n", ["Stand: 2. Januar"]),
        (",,\nNgozi,,\nLi,Wei,\nTotal,,28\n", ["Ngozi", "Li Wei", "Total"]),
        ("Total Wine,,77\nHenry,Ford 2nd,4\n", ["Total Wine", "Henry Ford 2nd"]),
        (
            "Subtotal,,20\nPage 1 of 2\n" + CONTACTS,
            ["Subtotal", "Page 1 of 2", "First Name Last Name", *NAMES],
        ),
    ],
)
def test_open_table_returns_every_row_below_header(write_file, read_names, footer, expected):
    assert read_names(write_file(CONTACTS + footer)) == NAMES + expected


def test_open_table_keeps_trailing_lines_of_list(write_file, read_names):
    lines = [*NAMES, "", "Total: 2", "Exported on 2 January", "First name, Last name"]
    assert read_names(write_file("\n".join(["name", *lines]))) == lines


def test_find_header_ignores_second_header_below_data(write_file, read_names):
    path = write_file("name,age,\nLee,31,\nNg,25,\n\nfull name,year,city\nRoy,1990,Bonn\n")
    assert read_names(path) == ["Lee", "Ng", "full name", "Roy"]


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("id,nombre,apellido_paterno,apellido_materno\n1,Luz,Gil,Ruiz\n", "Luz Gil Ruiz"),
        ("Primer apellido;Segundo apellido;Nombre\nGil;Ruiz;Luz\n", "Luz Gil Ruiz"),
        ("voornaam,tussenvoegsel,achternaam\nJan,de,Vries\n", "Jan de Vries"),
    ],
)
def test_detect_name_columns_joins_every_name_part(write_file, read_names, content, name):
    assert read_names(write_file(content)) == [name]


@pytest.mark.parametrize(
    "lines",
    [
        ["Smith", "404", "Jones", "No Name", "Brown"],
        ["No Name", "Smith", "Jones"],
        ["Smith", "N/A", "", "Unknown Name", "Brown"],
        ["Smith", "2024", "Name", "Brown"],
        ["Smith", "Jones", "Customer", "Brown"],
        ["Nakamura", "Ana Peña", "Li Wei"],
        ["Nick Lang", "Ana Peña", "Li Wei"],
        ["DOE, JANE", "Jane Doe", "Dr. Jane Doe Jr.", "Min-su Kim", "Kim Min Su"],
        ["Lee", "Ng", "Franz List"],
        ["student", "table", "ann"],
        ["Lee", "Page", "", "Total", "Summer"],
        ["Lee", "", "María del Carmen García de la Torre", "John Smith 3rd"],
        ["Lee", "Ng", "Name, No", "Roy"],
        ["12345", "---"],
    ],
)
def test_open_table_keeps_list_lines_that_resemble_titles_or_footers(write_file, read_names, lines):
    assert read_names(write_file("\n".join(lines), "list.txt")) == lines


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("first_name,last_name\nLena,Novak\nCher\n", ["Lena Novak", "Cher"]),
        ("first_name,last_name\nLena,Novak\n\nCher,\n", ["Lena Novak", "Cher"]),
        ("name,n\nLee,1\nTotal,2\nPage,3\n", ["Lee", "Total", "Page"]),
        ("address,name\n1 Elm St,Lee\n2 Oak St,Ng\n\n3 Ash St,\n", ["Lee", "Ng", ""]),
        ('name,address\nLee,"1 Elm St\nParis, TX"\nNg,Bonn\n', ["Lee", "Ng"]),
    ],
)
def test_open_table_keeps_short_or_unusual_last_row(write_file, read_names, content, names):
    assert read_names(write_file(content)) == names


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("wer,woher\nLena Novak,Brno\nOmar Haddad,Tunis\n", "1"),
        ("Nimi;Ikä\nLena Novak;31\nOmar Haddad;45\n", "1"),
        ("Osallistujat\n\nNro;Nimi\n1;Lena Novak\n2;Omar Haddad\n", "2"),
        ("Lena Novak,N/A\nOmar Haddad,2024-03-01\n", "1"),
        ("1|Lena Novak|Paris, TX\n2|Omar Haddad|Rome, GA\n", "2"),
        ("1 Elm St;Lena Novak;2024\n2 Oak St;Omar Haddad;2025\n", "2"),
        ("Lena Novak;1,5\nOmar Haddad;2,5\n", "1"),
        ("Paris, TX\tLena Novak\nRome, GA\tOmar Haddad\n", "2"),
    ],
)
def test_find_header_detects_header_from_cell_format(write_file, read_names, content, column):
    assert read_names(write_file(content), name_column=column) == NAMES


def test_find_header_does_not_match_line_flag_value(write_file, read_names):
    assert read_names(write_file("Ida\nLine\nBo\n"), name_column="line") == ["Ida", "Line", "Bo"]


def test_name_column_resolves_ambiguous_first_line(write_file, read_names):
    path = write_file("Teilnehmer\n" + NAME_LINES)
    with pytest.raises(InputError, match=r"'Teilnehmer' .* a header or a row.*--name-column line"):
        read_names(path)
    assert read_names(path, name_column="Teilnehmer") == NAMES
    assert read_names(path, name_column="line") == ["Teilnehmer", *NAMES]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "Student,Tutor Name\nLena Novak,Pat Lee\nOmar Haddad,Sam Roy\n",
            "'Student', 'Tutor Name'",
        ),
        ("Borrower,Bank Name\nLena Novak,Big Bank\nOmar Haddad,Big Bank\n", "'Borrower', 'Bank N"),
        ("Name,Author\nDune,Frank Herbert\nEmma,Jane Austen\n", "'Name', 'Author'"),
        ("Name,Assignee\nFix the roof,Lena Novak\nPaint wall,Omar Haddad\n", "'Name', 'Assignee'"),
        ("Account Holder\n" + NAME_LINES, "'Account Holder' .* a header or a row"),
        ("Tour 2026\n" + NAME_LINES, "'Tour 2026' .* a header or a row"),
        ("nombre,ape_pat\nLuz,Gil\nAna,Ruiz\n", "'nombre', 'ape_pat'"),
        ("first_name,maiden_name\nLuz,Gil\nAna,Ruiz\n", "'first_name', 'maiden_name'"),
        ("Name,Kunde\nSO-17,Lena Novak\nSO-18,Omar Haddad\n", "'Name', 'Kunde'"),
        ("Name,Total\n#17,9.50\n#18,3.00\n", "'Name', has no letters.*--name-column"),
        ('{"name": {"0": "Lee", "1": "Ng"}}', "lists or objects"),
        ("NOVAK,LENA|a\nHADDAD,OMAR|b\n", r"'\|' or ',' separates"),
        ("Lee,x\nNg,y\n\nname,label\nRoy,x\n", "'name', 'label' .* a header or a row"),
        ("Lee,x\nNg,y\nname,label\nRoy,x\n", "'name', 'label' .* a header or a row"),
    ],
)
def test_open_table_rejects_ambiguous_table(write_file, read_names, content, message):
    with pytest.raises(InputError, match=message):
        read_names(write_file(content))


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        ("BEGIN:VCARD\nFN:Lena Novak\nEND:VCARD\n", "vCard"),
        ("BEGIN:VCARD\nFN:Lena Novak\n".encode("utf-16"), "vCard"),
        ("BEGIN:VCALENDAR\nVERSION:2.0\n", "iCalendar"),
        ("\n<!DOCTYPE html>\n<title>Sign in</title>\n", "HTML"),
        ("<table><tr><td>Lee</td></tr></table>", "HTML"),
        ('<?xml version="1.0"?>\n<people/>', "XML"),
        ("<people>\n<name>Lee</name>\n</people>", "XML"),
        ("{\\rtf1\\ansi Lee\\par}", "RTF"),
        ("dn: cn=Lee,dc=example\ncn: Lee\n", "LDIF"),
        ("-- dump\nINSERT INTO people VALUES ('Lee');\n", "SQL"),
        ("- name: Lee\n- name: Ng\n", "YAML"),
        ("%PDF-1.7\n", "PDF"),
        ("", "empty"),
        ("\ufeff", "empty"),
    ],
)
def test_open_table_reports_unsupported_format(write_file, read_names, content, kind):
    with pytest.raises(InputError, match=kind):
        read_names(write_file(content))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Peña", "cp1252"), ("Łukasz", "cp1250"), ("Иван", "cp1251"), ("Νίκος", "cp1253")],
)
def test_open_table_requires_encoding_for_legacy_code_page(
    write_file, read_names, monkeypatch, name, encoding
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 64)
    path = write_file(("name\r\n" + "Lee\r\n" * 50 + name).encode(encoding))
    with pytest.raises(InputError, match=r"line 52 .*--encoding.*cp1252.*cp1250.*cp1251"):
        read_names(path)
    assert read_names(path, encoding=encoding)[-1] == name


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_byte_order_mark_overrides_encoding(write_file, read_names, encoding):
    assert read_names(write_file("Peña".encode(encoding)), encoding="cp1250") == ["Peña"]


def test_open_table_reports_skipped_title_rows(write_file):
    with open_table(write_file(f"Deals 2026\n{CONTACTS}Total,,28\n")) as table:
        assert sum(map(len, table)) == 3
    assert table.notes == ["Skipped the rows above the header: 'Deals 2026'."]


@given(
    names=st.lists(st.sampled_from([*NAMES, "Cher", "Page", "Doe, Jane", "Name"]), min_size=1),
    separator=st.sampled_from(",;\t|"),
    title=st.sampled_from(["", "Members\n", "Members, 2026\n\n"]),
    footer=st.sampled_from(["", "\n", "\nPrinted on 2 May\nPage 1 of 1\n", "(9 rows)"]),
    chunk_bytes=st.sampled_from([64, 2**20]),
)
def test_open_table_skips_titles_and_keeps_footers(
    tmp_path_factory, read_names, names, separator, title, footer, chunk_bytes
):
    rows = [f'{index}{separator}"{name}"\n' for index, name in enumerate(names)]
    path = tmp_path_factory.getbasetemp() / "report.csv"
    path.write_text(f"{title}id{separator}name\n{''.join(rows)}{footer}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
        assert read_names(path) == names + [""] * len(footer.strip().splitlines())


@pytest.mark.parametrize("separator", "|\t")
def test_open_table_splits_unquoted_dump_at_separator(write_file, read_names, separator):
    content = '1|DOE, JANE|"BUD|25\n2|ROE, AL|ACME|50\n3|NG, LI|BETA|10\n'
    path = write_file(content.replace("|", separator), "dump.txt")
    assert read_names(path, name_column="2") == ["DOE, JANE", "ROE, AL", "NG, LI"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Ana Rossi\n\nName\nMei Chen\nOmar Haddad\n", "a header or a row"),
    ],
)
def test_find_header_does_not_skip_name_as_title(write_file, read_names, content, message):
    with pytest.raises(InputError, match=message):
        read_names(write_file(content))


def test_open_table_keeps_last_row_with_surname_sum(write_file, read_names):
    assert read_names(write_file("name,age,city\nLee,31,Rome\nNg,25,Oslo\nSum,40,\n"))[-1] == "Sum"
