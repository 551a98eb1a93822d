import shutil

import pytest

from leakcheck import Report
from leakcheck.reports.model import Series, Unmeasured
from support.reports import FULL, HOSTILE, HOSTILE_SHOWN, with_text

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture(scope="module")
def browser():
    webdriver = pytest.importorskip("selenium.webdriver")
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("Chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for argument in ["headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "no-proxy-server"]:
        options.add_argument(f"--{argument}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")  # the page must work offline
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "*")
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
            yield chrome


@pytest.fixture
def show(browser, tmp_path):
    def open_page(data, width=1200):
        path = tmp_path / "report.html"
        if isinstance(data, str):
            path.write_text(data, encoding="utf-8")
        else:
            Report.of(data).save_html(path)
        browser.set_window_size(width, 900)
        browser.get(path.as_uri())

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def visible(parent, selector):
    return [element.text for element in parent.find_elements("css selector", selector) if element.text]


def test_holders_are_ranked_and_show_chain_hint_tests_and_growth(browser, show):
    show(FULL)
    assert visible(browser, ".verdict") == ["2 failing findings, 3.0 MiB"]
    holders = ["tuner.TRIALS", "trainer.HISTORY", "ops.gradient_registry", "model.WEIGHTS", "legacy.CACHE"]
    assert visible(browser, ".holder") == holders
    history = browser.find_elements("css selector", ".finding")[1]
    assert visible(history, ".chain td:first-child") == ["trainer.HISTORY", "[2]", "['loss']"]
    assert visible(history, ".hint") == ["Keep float(loss) or loss.numpy(), not the tensor."]
    assert visible(history, ".tests li") == list(FULL.findings[1].tests)
    assert visible(history, ".sites code") == ["trainer.py:14"]
    heights = [dot.rect["y"] for dot in history.find_elements("css selector", ".plot circle")]
    assert heights[0] > heights[1] + 20 > heights[2] + 40
    assert "there is no GPU" in visible(browser, ".plain td")
    assert "test_fit: 48.0 KiB" in browser.page_source


@needs_graphviz
def test_the_drawing_is_in_the_page(browser, show):
    show(FULL)
    drawing = browser.find_elements("css selector", ".drawing svg")[1]
    assert drawing.size["height"] > 100
    assert "EagerTensor float32[64,64] on GPU:0" in visible(drawing, "text")


def test_a_holder_opens_on_a_click(browser, show):
    show(FULL)
    weights = browser.find_element("css selector", ".finding.kind-live")
    assert not weights.find_element("css selector", ".chain").is_displayed()
    weights.find_element("css selector", "summary").click()
    assert visible(weights, ".chain td") == ["model.WEIGHTS", "Variable"]


def test_holders_filter_by_kind_and_by_test(browser, show):
    show(FULL)
    browser.find_element("css selector", "input[value=live]").click()
    assert visible(browser, ".filters output") == ["3 of 4"]
    assert "model.WEIGHTS" not in visible(browser, ".holder")
    browser.find_element("css selector", "input[type=search]").send_keys("TEST_resume")
    assert visible(browser, ".filters ~ .finding .holder") == ["trainer.HISTORY"]


def test_users_text_stays_text(browser, show):
    census = "return [...document.querySelectorAll('*')].map(element => element.tagName)"
    show(with_text("plain"))
    elements = browser.execute_script(census)
    show(with_text(HOSTILE))
    assert browser.execute_script(census) == elements
    assert browser.title == f"leakcheck: {HOSTILE_SHOWN}"
    for selector in ["h1", ".holder", ".chain td", ".hint", ".notes li", ".tests li", ".plain td"]:
        assert visible(browser, selector)[0] == HOSTILE_SHOWN


def test_a_narrow_window_does_not_scroll_sideways(browser, show):
    show(with_text("long_name_" * 40), width=500)
    assert (
        browser.execute_script(
            "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
        )
        == 0
    )


@pytest.mark.parametrize(
    ("report", "verdict"),
    [
        (Report("s"), "No failing findings"),
        (Report("s", checked=0), "Nothing was checked"),
        (Report("s", unmeasured=(Unmeasured("t", "why"),)), "Not fully measured"),
    ],
)
def test_only_a_measured_run_looks_clean(browser, show, report, verdict):
    show(report)
    assert visible(browser, ".verdict") == [verdict]
    assert bool(visible(browser, ".good")) == (verdict == "No failing findings")


def test_a_long_series_is_thinned_and_keeps_its_spike(browser, show):
    points = tuple((step, 2**20 if step == 31_337 else 0) for step in range(100_000))
    show(Report("s", series=(Series("bytes", "bytes", "step", points),)))
    assert len(browser.find_elements("css selector", "circle")) < 500
    assert "step 31,337: 1.0 MiB" in browser.page_source


def test_the_notebook_form_needs_no_script_and_styles_only_itself(browser, show):
    style = "const style = getComputedStyle(document.querySelector('h1')); return style.font + style.margin"
    show("<!DOCTYPE html><h1>notebook</h1>")
    before = browser.execute_script(style)
    show(f"<!DOCTYPE html><meta charset=utf-8><h1>notebook</h1>{Report.of(FULL)._repr_html_()}")
    assert browser.execute_script(style) == before
    assert browser.find_elements("css selector", "script") == []
    assert "trainer.HISTORY" in visible(browser, ".holder")
