import io
import json

import browser as chromium
import numpy as np
import polars as pl
import polyurn as pu
import pytest

pytestmark = pytest.mark.skipif(chromium.PROGRAM is None, reason="Chromium is not installed (apt-get install chromium)")

ODD = [
    "<script>window.ran = 1</script>",
    "</script><img src=x onerror='window.ran = 1'>",
    '"><b>bold</b> &amp; <!--',
    "{{ 7 * 7 }} $x_1$ β-lactamase",
    "=1+1",
]
GROUP = "<u>group</u>"
FEATURES = 20_000


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    random, ids = np.random.default_rng(0), [f"<i>s{k}" for k in range(8)]
    features = [*ODD, *(f"gene {k}" for k in range(len(ODD), FEATURES))]
    counts = random.poisson(random.lognormal(3, 0.3, (FEATURES, 8)))
    counts[: len(ODD), 4:] *= 200
    study = pu.Study(
        counts,
        pl.DataFrame({"sample": ids, GROUP: ["<s>a"] * 4 + ["</pre>b"] * 4}),
        pl.DataFrame({"feature": features, "Genus": [f"<em>{k % 7}" if k % 10 else None for k in range(FEATURES)]}),
    )
    path = tmp_path_factory.mktemp("page") / "report.html"
    return pu.report(study, [GROUP], path, method="linear", rarefy=False, title="</title><b>title"), path


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    with chromium.browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def page(opened, written):
    opened.open(written[1])
    opened.value("window.table = document.querySelector('#table-abundance'); 0")
    return opened


def column(page, name):
    place = page.value("[...table.querySelectorAll('th')].map(th => th.textContent)").index(name)
    return page.value(f"[...table.querySelectorAll('tbody tr')].map(row => row.cells[{place}].textContent)")


def sort_by(page, name):
    page.value(f"[...table.querySelectorAll('th button')].find(one => one.textContent === '{name}').click()")


def search(page, text):
    page.value(f"box = table.querySelector('input'); box.value = {json.dumps(text)}")
    page.value("box.dispatchEvent(new Event('input'))")
    return page.value("table.querySelector('output').textContent")


def test_names_stay_text_and_nothing_is_fetched(page, written):
    assert set(column(page, "feature")[: len(ODD)]) == set(ODD)
    assert page.value("document.title") == "</title><b>title"
    assert page.value("document.querySelectorAll('b, i, u, s, em, [onerror]').length") == 0
    assert page.value("document.querySelectorAll('script:not([type])').length") == 1
    assert page.value("window.ran") is None
    assert page.value("document.images.length > 8 && [...document.images].every(image => image.naturalWidth > 0)")
    asked = {event["request"]["url"] for event in page.seen("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith("data:")} == {written[1].as_uri()}
    assert page.seen("Runtime.exceptionThrown") == page.seen("Log.entryAdded") == []


def test_sorting_covers_every_row_and_only_a_page_is_in_the_document(page, written):
    changes = written[0].table["log2_fold_change"].sort()
    assert search(page, "") == "Rows 1 to 25 of 20,000"
    sort_by(page, "log2_fold_change")
    assert list(map(float, column(page, "log2_fold_change"))) == pytest.approx(changes[:25].to_list(), rel=1e-3)
    page.value("table.querySelector('.next').click()")
    assert list(map(float, column(page, "log2_fold_change"))) == pytest.approx(changes[25:50].to_list(), rel=1e-3)
    sort_by(page, "log2_fold_change")
    assert float(column(page, "log2_fold_change")[0]) == pytest.approx(changes[-1], rel=1e-3)
    assert page.value("document.querySelectorAll('tr').length") < 100
    for first in ("<em>0", "<em>6"):
        sort_by(page, "name")
        assert set(column(page, "name")) == {first}


def test_search_finds_all_words_in_any_case_and_keeps_the_order(page):
    sort_by(page, "feature")
    assert search(page, "GENE 1999") == "Rows 1 to 12 of 12"
    assert column(page, "feature") == ["gene 1999", "gene 11999", *(f"gene 1999{k}" for k in range(10))]
    assert search(page, "<img") == "Rows 1 to 1 of 1"
    assert search(page, "absent (") == "No rows"


def test_the_saved_rows_are_those_found_and_hold_no_formula(page):
    page.value("URL.createObjectURL = blob => (window.saved = blob, '#'); HTMLAnchorElement.prototype.click = () => 0")
    for query, names in (("=1+1", ["'=1+1"]), ("bold", [ODD[2]])):
        search(page, query)
        page.value("table.querySelector('.download').click()")
        assert pl.read_csv(io.StringIO(page.value("saved.text()")), separator="\t")["feature"].to_list() == names
