"""The HTML report, in a real browser."""

import gzip
import json
import time
from dataclasses import replace

import pytest

from support.browser import chromium, find_chromium
from support.results import BLOCK, example, judged, simulated, write_capture, written
from support.runs import op

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_chromium(), reason="Chromium is not on PATH")]

OPERATORS = "[open] [data-table=operators]"
NAMES = f"{OPERATORS} td:first-child"


@pytest.fixture(scope="module")
def browser():
    with chromium() as tab:
        yield tab


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report of some results. The page must raise nothing, and ask for nothing but itself."""

    def show(*results):
        browser.open(written(tmp_path / "report.html", *results))
        return browser

    yield show
    assert browser.problems() == []
    asked = {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")}
    assert {url for url in asked if not url.startswith("data:")} == {(tmp_path / "report.html").as_uri()}


def test_the_worst_test_comes_first_and_is_open_with_its_plots_and_its_baseline(show):
    page = show(*map(example, ("passed", "sync", "matmul", "improved")))
    assert [name.split("::test_")[1] for name in page.texts(".name code")] == ["matmul", "sync", "improved", "passed"]
    assert page.texts(".time b")[0] == "+12.8%"
    facts = dict(zip(page.texts("dt"), page.texts("dd"), strict=True))
    assert facts["Measured"] == "5 runs on msprof, 910B2, task-time=l1"
    assert facts["Baseline"].startswith('5 runs, commit 3f9c2a71d0, 2026-03-02 (12 days old), "Fuse the attention"')
    assert facts["Differs from the baseline"] == "CANN 8.2 → 8.3"
    decoded = "[...document.querySelectorAll('[open] img')].map(i => (i.loading = 'eager', i.decode().then(() => i)))"
    assert page.value(f"Promise.all({decoded}).then(all => all.map(i => i.naturalWidth))") == [1080] * 3


def test_operators_sort_by_value_and_filter_by_any_text(show):
    page = show(example("unfused"))
    assert page.texts(NAMES)[:3] == ["BatchMatMulV2", "SoftmaxV2", "Muls"]
    assert page.texts(f"{OPERATORS} tbody tr:first-child td")[2:] == [
        *("0", "1", "\N{EN DASH}", "380 us", "+380 us", "\N{EN DASH}", "model/attention.py:44")
    ]
    now = f"{OPERATORS} th:nth-child(6) button"
    page.click(now)
    assert page.texts(NAMES)[0] == "MatMulV2"
    page.click(now)
    assert page.texts(NAMES)[:3] == ["Add", "LayerNormV3", "Muls"]
    assert page.texts(NAMES)[-1] == "FlashAttentionScore"
    page.type(f"{OPERATORS} input", "BLOCK.py norm")
    assert page.texts(NAMES) == ["LayerNormV3"]


def test_a_long_table_is_built_when_opened_and_shows_all_on_request(show):
    many = simulated(*BLOCK, *(op(f"Op{index}", 1 + index) for index in range(40)))
    page = show(judged(many, many), example("new"))
    assert page.value("document.querySelectorAll('.passed table').length") == 0
    page.click(".test.passed summary")
    assert len(page.texts(f".passed{NAMES}")) == 12
    page.click(f".passed{OPERATORS} > button")
    assert len(page.texts(f".passed{NAMES}")) == 44


def test_tests_filter_by_verdict_and_by_text(show):
    page = show(*map(example, ("passed", "cast", "sync", "new")))
    page.click("nav .regressed")
    assert page.texts(".verdict") == ["regressed"] * 2
    page.type("#find", "sync")
    assert page.texts(".name code") == ["tests/test_model.py::test_sync"]
    page.type("#find", " nothing")
    assert page.texts("#nothing") == ["No test matches."]


def test_names_stay_text(show):
    page = show(example("hostile"))
    assert page.value("document.title") == "perfguard: 1 regressed"
    assert page.value("document.querySelectorAll('img:not([src^=\"data:\"])').length") == 0
    for selector in (".name code", NAMES, "dd", "li", "pre"):
        assert any('</script><img src=x onerror="document.title=1">' in text for text in page.texts(selector))


def test_the_timeline_downloads_as_a_file(show, tmp_path):
    page = show(replace(example("passed"), captures=(str(write_capture(tmp_path, 1000)),)))
    page.call("Page.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path / "saved"))
    page.click("a[download]")
    deadline = time.monotonic() + 60
    while not (saved := list(tmp_path.glob("saved/*.json.gz"))) and time.monotonic() < deadline:
        page.settle()
    assert json.loads(gzip.decompress(saved[0].read_bytes()))["traceEvents"][-1]["name"] == "Add"


def test_the_page_fits_a_phone(show):
    page = show(example("hostile"), example("matmul"))
    page.resize(400, 800)
    too_wide = page.value("document.documentElement.scrollWidth > innerWidth")
    page.resize(1280, 900)
    assert not too_wide
