"""The documented behaviour of the pretrained models. Their accuracy is measured in benchmarks/."""

import numpy as np
import pytest
from typer.testing import CliRunner

import kerasnames
from kerasnames.bundle.card import render_model_card
from kerasnames.bundle.store import CARD_PATH
from kerasnames.bundle.versions import PRETRAINED_DIRECTORY, list_pretrained_models
from kerasnames.cli.app import app


@pytest.fixture(scope="module")
def origin():
    return kerasnames.load("origin")


def test_pretrained_models_fit_package_size_limit():
    assert {"gender", "kind", "origin", "name-or-word", "male-female-word"} <= set(
        list_pretrained_models()
    )
    assert sum(path.stat().st_size for path in PRETRAINED_DIRECTORY.glob("*/*/*")) <= 40_000_000


@pytest.mark.parametrize("name", list_pretrained_models())
def test_stored_model_card_is_up_to_date(name):
    model = kerasnames.load(name).model
    assert (PRETRAINED_DIRECTORY / name / CARD_PATH).read_text("utf-8") == render_model_card(model)
    assert model.metadata.data.credit and model.metadata.card.limitations


def test_origin_covers_languages_missing_from_nana(origin):
    languages = {language for label in origin.classes_ for language in label.split("/")}
    assert len(origin.classes_) >= 40
    assert {"Spanish", "Polish", "Swedish", "Turkish", "Finnish", "Croatian"} <= languages
    assert {"Hindi", "Tamil", "Urdu", "Yoruba", "Zulu", "Swahili", "Korean", "Thai"} <= languages
    assert not {"American", "Canadian", "Belgian"} & languages


@pytest.mark.parametrize(
    ("label", "forms"),
    [
        ("English", ["DOE, JANE", "Dr. Jane Doe Jr.", "Jane Doe"]),
        ("Korean", ["Kim Min Su", "Min-su Kim", "Kim Minsu", "김민수"]),
        ("Japanese", ["Nakamura", "Hiroshi", "NAKAMURA Hiroshi", "中村", "田中太郎", "ナカムラ"]),
        ("Chinese", ["Zhang Wei", "Wei Zhang", "王芳", "陳志明"]),
        ("Polish", ["Łukasz Wiśniewski", "Lukasz Wisniewski", "Mr Wiśniewski", "Agnieszka"]),
        ("Spanish", ["José Luis García Pérez", "GARCIA PEREZ, JOSE LUIS", "Hernández"]),
        ("Russian", ["Сергей Кузнецов", "Sergey Kuznetsov", "Prof. S. Kuznetsov"]),
        ("Arabic", ["Khalid Al-Harbi", "خالد الحربي"]),
        ("Hindi/other Indian", ["Rajesh Gupta", "GUPTA, RAJESH", "राजेश गुप्ता"]),
        ("Amharic/Tigrinya", ["ኃይሌ ገብረሥላሴ", "Haile Gebrselassie"]),
        ("English", ["DeShawn Washington", "Whitaker JA", "Susan Whitaker, PhD"]),
        ("Hausa", ["Aminu Garba", "Shehu Usman"]),
        ("Afrikaans", ["Riaan Pretorius", "Du Plessis"]),
        ("Yoruba", ["Oluwaseun Adeyemi", "Adeyemi"]),
    ],
)
def test_origin_predicts_same_label_for_all_name_forms(origin, label, forms):
    assert dict(zip(forms, origin.predict(forms), strict=True)) == dict.fromkeys(forms, label)


def test_origin_abstains_on_unknown_script(origin):
    assert origin.predict_with_status(["ᏣᎳᎩ ᎦᏬᏂᎯᏍᏗ", "12345"])[1].tolist() == [
        "unknown_script",
        "no_letters",
    ]


def test_name_or_word_recognises_names_of_many_languages():
    names = ["Jennifer", "Kowalski", "Nguyễn", "Oluwaseun", "Nakamura", "Maria Garcia", "john"]
    words = ["table", "Invoice", "quickly", "the", "customer service", "UNKNOWN"]
    predictions = kerasnames.load("name-or-word").predict(names + words)
    assert predictions.tolist() == ["name"] * len(names) + ["word"] * len(words)


def test_male_female_word_is_uncertain_for_unisex_names():
    model = kerasnames.load("male-female-word")
    assert model.classes_.tolist() == ["female", "male", "word"]
    assert (model.predict_proba(["Elizabeth", "Robert", "kitchen"]).diagonal() > 0.9).all()
    unisex_probabilities = model.predict_proba(
        ["Casey", "Riley", "Jessie", "Peyton", "Kerry", "Quinn"]
    )
    assert ((unisex_probabilities[:, :2] > 0.2) & (unisex_probabilities[:, :2] < 0.8)).all()
    assert set(model.predict(["Unknown", "Baby", "Infant"])) == {"word"}


def predict_labels_or_statuses(model, names):
    """Return each name's prediction, or else its status."""
    table = kerasnames.load(model).classify(names)
    outcomes = table["prediction"].where(table["status"] == "ok", table["status"])
    return dict(zip(names, outcomes, strict=True))


@pytest.mark.parametrize(
    ("model", "expected", "cells"),
    [
        ("origin", "not_a_name", "Acme Holdings LLC|Report generated on 3 May|jane@example.com"),
        ("gender", "female", "Mary|SMITH, Mary A.|Dr. Mary Smith PhD|JAMES, Mary|Valérie|Ivanova"),
        ("gender", "female", "Мария Иванова|فاطمة|王芳|Yoko Tanaka|Priya Raman|Ngozi Okonjo"),
        ("gender", "male", "Albert Einstein|José|Charles A.|J. Robert Oppenheimer|KELLY, John"),
        ("gender", "male", "Hiroshi|محمد علي|Сергей|Rajesh Gupta|Jean Dupont"),
        ("gender", "initials_only", "J. K. Smith|Smith JA|Smith, J.|J. K.|J. Thomas"),
        ("gender", "not_a_name", "Acme Holdings LLC|Acme, Inc.|University of Leeds"),
        (
            "kind",
            "person",
            "Bill Gates|王伟|محمد علي|SMITH JA|Dr. Li|Ngozi Okonjo|MARY|o'brien, pat",
        ),
        ("kind", "several_people", "John and Jane Smith|Mr & Mrs Okafor|Smith et al."),
        ("kind", "organisation", "Acme Holdings LLC|UNIVERSITY OF LEEDS|Baker & McKenzie LLP"),
        ("kind", "place", "Springfield, IL|12 High Street|Germany|cook county"),
        ("kind", "contact", "jane@example.com|jsmith@uni-bonn.de|www.example.org"),
        ("kind", "placeholder", "N/A|unknown|TBD|test user"),
        ("kind", "gibberish", "asdfgh|qwerty|jkhsdfkj"),
        ("kind", "text", "Curriculum Vitae|Senior Data Engineer|please call me"),
        ("name-or-word", "name", "Bill Gates|王伟|محمد علي|José|Charles A."),
        ("name-or-word", "word", "you|was|hello|café"),
        ("name-or-word", "neither", "jane@example.com|asdfghjk|John and Jane Smith"),
        ("male-female-word", "male", "José|André|Jesús|Raúl|Charles A.|Paul A."),
        ("male-female-word", "female", "Inés|Valérie|Julia W.|Barbara M.|Mary Ann"),
        ("male-female-word", "word", "you|was|hello|café"),
        ("male-female-word", "full_name", "Albert Einstein|Barbara Lindqvist|Susan Thompson"),
    ],
)
def test_pretrained_models_classify_realistic_cells(model, expected, cells):
    assert predict_labels_or_statuses(model, cells.split("|")) == dict.fromkeys(
        cells.split("|"), expected
    )


def test_origin_accepts_surnames_that_resemble_missing_values(origin):
    assert set(origin.predict_with_status(["Na", "Nan", "Null", "None", "True"])[1]) == {"ok"}


def test_gender_probabilities_match_recorded_frequencies():
    mary, casey = kerasnames.load("gender").predict_proba(["Mary", "Casey"])[:, 0]
    assert mary > 0.98 and 0.25 < casey < 0.75
    italian, english = kerasnames.load("gender").predict_proba(["Andrea Rossi", "Andrea Smith"])
    assert italian[0] < english[0] - 0.2


def test_origin_region_map_covers_every_class(origin):
    shares = origin.shares(["Nakamura", "Kim Min-su", "Zhang Wei"] * 9, relabel="regions")
    assert origin.model.metadata.label_maps["regions"].keys() == set(origin.classes_)
    assert shares["label"][0] == "East Asia" and np.isclose(shares["share"].sum(), 1)


def test_male_female_word_reads_given_names_and_refers_full_names_to_gender(write_file):
    path = write_file("first_name,last_name\nBarbara,Lindqvist\nDaniel,Whitlock\n")
    table = CliRunner().invoke(app, ["predict", "male-female-word", "--input", str(path)])
    full_name_result = CliRunner().invoke(app, ["predict", "male-female-word", "Daniel Whitlock"])

    assert [line.split(",")[2] for line in table.stdout.split()[1:]] == ["female", "male"]
    assert "use `gender`" in full_name_result.output
