"""report.html from real studies."""

import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import mlflow
import numpy as np
import polars as pl
import pytest

import gbmtune
from gbmtune.config.settings import Config
from gbmtune.report import page
from gbmtune.report.page import reproduction
from gbmtune.tracking.store import Store
from tests.data.reviews import BAD, GOOD, reviews
from tests.helpers import houses, tune

MARKUP = '</bdi><script>alert(1)</script> "{{ 7*7 }}" & цена'


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        with Store.current().open() as client:
            location = client.get_run(result.run_id).info.artifact_uri
        self.elements, self.pieces, self.blocks, self._block = [], [], {}, None
        self.path = Path(url2pathname(urlparse(location).path), "report.html")
        self.feed(self.path.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        self._block = dict(attributes)["id"] if tag == "pre" else None

    def handle_endtag(self, tag):
        self._block = None

    def handle_data(self, data):
        self.pieces.append(data)
        if self._block:
            self.blocks[self._block] = data


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reports"))
        yield


@pytest.fixture(scope="module")
def regression(home):
    table = houses().with_columns(pl.col("area").alias(MARKUP), price=pl.when(pl.col("age") > 2).then("price"))
    table.write_csv("my houses.csv")
    result = tune("my houses.csv", trials=6)
    return result, Page(result), table


def test_the_sections_come_in_order_after_the_verdict(regression):
    result, report, table = regression
    expected = [
        "clearly beats a constant",
        f"Test rmse{result.verdict.score:.5g}",
        f"A constant{result.verdict.baselines['constant'].score:.5g}",
        f"Check the data Dropped {table['price'].null_count()} of 400 rows",
        *("The learning curve", "Which options mattered", "Permutation importance", "SHAP summary"),
        *("Partial dependence", "Predicted against actual", "Residuals", "gbmtune tune", "load_best"),
    ]
    places = [report.text.index(text) for text in expected]
    assert places == sorted(places)
    assert "leaves out" not in report.text


def test_users_text_stays_text_and_nothing_is_fetched(regression):
    _, report, _ = regression
    assert MARKUP in report.text
    assert not {"script", "link", "a", "iframe"} & {tag for tag, _ in report.elements}
    assert not any("src" in attributes for _, attributes in report.elements)


def test_a_column_present_twice_is_said_to_share_its_importance(regression):
    text = regression[1].text
    note = text[text.index("share their importance") : text.index("SHAP summary")]
    assert "area" in note
    assert MARKUP in note
    assert "age" not in note


def test_the_closing_code_reproduces_and_reloads_the_model(regression, tmp_path, monkeypatch):
    result, report, table = regression
    exec(report.blocks["reload"], names := {"table": table})
    assert names["model"].to_bytes() == result.model.to_bytes()

    assert report.blocks["command"] == "gbmtune tune --config study.yaml"
    monkeypatch.chdir(tmp_path)
    table.write_csv("my houses.csv")
    Path("study.yaml").write_text(report.blocks["settings"], encoding="utf-8")
    assert gbmtune.tune(config="study.yaml", quiet=True).model.to_bytes() == result.model.to_bytes()


def test_flags_alone_reproduce_a_default_study():
    config = Config.load(data="it's; here.csv", target="$price", drop=["a b", "c"], time_budget=9, threads=3)
    command, settings = reproduction(config, "houses", 17, False, False)
    assert settings is None
    assert shlex.split(command) == [
        *("gbmtune", "tune", "--data", "it's; here.csv", "--target", "$price"),
        *("--trials", "17", "--study", "houses", "--drop", "a b,c"),
    ]
    assert reproduction(Config.load(config, drop=["a,b"]), "houses", 17, False, False)[1]


def test_coverage_is_that_of_the_test_rows():
    test = houses(300, seed=5)
    result = tune(test_data=test, trials=1, study="covered")
    bounds, report = result.model.predict_interval(test), Page(result)
    covered = test["price"].is_between(bounds["lower"], bounds["upper"]).mean()
    assert f"On the 300 test rows. The 90% intervals cover {covered:.1%} of them" in report.text
    assert report.blocks["command"] == 'gbmtune.tune(table, test_data=test_table, config="study.yaml")'


@pytest.mark.parametrize("classes", [2, 5])
def test_a_classifier_without_test_rows_says_so(classes):
    labels = np.array([f"<i>{at}" for at in range(classes)])
    table = houses().with_columns(price=labels[houses()["price"].arg_sort().arg_sort().to_numpy() * classes // 400])
    report = Page(tune(table, trials=1, test_fraction=0, study=f"classes{classes}"))
    for text in ("On the 400 validation rows. No test rows", "Confusion", "ROC", "Calibration", "<i>1"):
        assert text in report.text
    assert "leaves out" not in report.text


def test_a_table_with_nothing_to_learn_has_a_whole_report():
    report = Page(tune(pl.DataFrame({"same": [1] * 30, "price": np.arange(30) / 7}), trials=1, study="nothing"))
    assert "no skill" in report.text
    assert "leaves out" not in report.text


def test_a_failing_part_or_page_never_costs_the_model(monkeypatch, capsys):
    monkeypatch.setattr(page, "shapley_summary", lambda *_: 1 / 0)
    report = Page(tune(trials=1, study="part"))
    assert "leaves outthe SHAP summary, which failed with ZeroDivisionError" in report.text
    assert "Residuals" in report.text

    monkeypatch.setattr(page, "report_page", lambda *_: 1 / 0)
    result = tune(trials=1, study="whole", quiet=False)
    assert "The report could not be made" in capsys.readouterr().out
    assert gbmtune.load_best("whole").to_bytes() == result.model.to_bytes()


def test_a_spent_time_budget_leaves_the_verdict_and_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(page, "_PART_SECONDS", 1e6)
    text = Page(tune(trials=1, study="hurried", time_budget=1e5)).text
    assert "the SHAP summary, to keep the time budget" in text
    assert "Test rmse" in text
    assert "Residuals" not in text


def test_the_words_are_plain_and_the_page_fits_a_phone(browser):
    table = houses().with_columns(price=pl.format("a long name {}", pl.col("price").rank("ordinal") * 3 // 401))
    result = tune(table, trials=2, study="phone")
    report, constant = Page(result), result.verdict.baselines["constant"].score
    assert not re.search(r"\de-\d|gain over it", report.text)
    assert all(words in report.text for words in ("log_loss is how", "on this fold", "price = a long name 0"))
    assert float(re.findall(r"to (\S+) better", report.text)[-1]) <= round(constant, 2)

    phone = browser.new_page(viewport={"width": 390, "height": 800})
    phone.goto(report.path.as_uri())
    wide = (
        "[document.documentElement, ...document.querySelectorAll('.scroll')].filter(e => e.scrollWidth > e.clientWidth)"
    )
    small = "[...document.querySelectorAll('main *')].filter(e => parseFloat(getComputedStyle(e).fontSize) < 11)"
    assert phone.evaluate(f"[{wide}.length, {small}.length, document.images.length]") == [0, 0, 0]


def test_a_study_of_text_shows_the_terms_that_matter(home):
    table = reviews().rename({"review": MARKUP})
    result = tune(table, target="liked", trials=3, study="reviews")
    report = Page(result)
    terms = report.text.partition("the terms that matter")[2]
    liked, disliked = (terms.partition(f"liked = {label}")[2].split()[:3] for label in ("true", "false"))
    assert set(liked) <= set(GOOD) and set(disliked) <= set(BAD)
    assert MARKUP in terms and "script" not in dict(report.elements) and "leaves out" not in report.text
    assert result.verdict.score < 0.5 * result.verdict.baselines["constant"].score

    new = reviews(20, seed=1).rename({"review": MARKUP}).drop("liked")
    served = mlflow.pyfunc.load_model(result.model_uri).predict(new.to_pandas())
    assert served["prediction"].tolist() == result.model.predict(new).tolist()
    assert gbmtune.refit("reviews", table[:300], quiet=True).predict(new).tolist().count(True) > 5
