"""Tests of the HTML pages in Chromium."""

import base64
import json
import shutil

import pytest

from grader.reports.pages import (
    render_answers_page,
    render_class_page,
    render_executed_page,
    render_notebook_page,
    render_result_fragment,
    render_student_page,
)
from grader.submissions.submission import Cell
from tests.grader.reports import factories
from tests.grader.reports.factories import INJECTION_TEXT

playwright = pytest.importorskip("playwright.sync_api", reason="playwright isn't installed")

SVG = (
    '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="9">'
    "<script>top.hacked=1</script></svg>"
)
MARKDOWN = f"![plot](http://localhost:9/plot.png)\n\n{INJECTION_TEXT}"


def build_executed_notebook():
    outputs = [
        {"output_type": "stream", "name": "stdout", "text": [INJECTION_TEXT]},
        {"output_type": "display_data", "data": {"image/svg+xml": [SVG]}},
        {
            "output_type": "display_data",
            "data": {"text/html": INJECTION_TEXT, "text/plain": "a table"},
        },
        {
            "output_type": "display_data",
            "data": {"image/png": base64.b64encode(b"x").decode() + INJECTION_TEXT},
        },
        {"output_type": "error", "traceback": ["\x1b[31mKeyError\x1b[0m: 3"]},
    ]
    return json.dumps(
        {"cells": [{"cell_type": "code", "source": ["plot()"], "outputs": outputs}]}
    ).encode()


INJECTED_PAGES = {
    "student": lambda: render_student_page(
        factories.build_full_result(INJECTION_TEXT), INJECTION_TEXT
    ),
    "fragment": lambda: (
        '<meta charset="utf-8">'
        + render_result_fragment(factories.build_full_result(INJECTION_TEXT))
    ),
    "class": lambda: render_class_page(factories.build_class_results(text=INJECTION_TEXT)),
    "answers": lambda: render_answers_page(factories.build_class_results(text=MARKDOWN)),
    "notebook": lambda: render_notebook_page(
        INJECTION_TEXT, [Cell(1, kind, MARKDOWN) for kind in ("code", "markdown", "raw")]
    ),
    "executed": lambda: render_executed_page(INJECTION_TEXT, build_executed_notebook()),
}


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if path is None:
        pytest.skip("Chromium isn't on the PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, tmp_path):
    """Return a function that opens HTML in a mobile viewport. Requests and page errors fail."""
    page = browser.new_page(viewport={"width": 360, "height": 740}, offline=True)
    file = tmp_path / "page.html"
    events = []
    page.on(
        "request",
        lambda request: (
            request.url.startswith(("data:", file.as_uri())) or events.append(request.url)
        ),
    )
    page.on("pageerror", events.append)
    page.on(
        "console",
        lambda message: "Content Security Policy" in message.text and events.append(message.text),
    )

    def load_html(markup):
        file.write_text(markup, encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield load_html
    page.close()
    assert events == []


def measure_overflow(page):
    page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
    return page.evaluate(
        "document.documentElement.scrollWidth - document.documentElement.clientWidth"
    )


@pytest.mark.parametrize("name", INJECTED_PAGES)
def test_page_injected_text_is_escaped_and_fits_mobile_viewport(open_page, name):
    page = open_page(INJECTED_PAGES[name]())
    assert measure_overflow(page) == 0
    assert "<script>window.hacked=1</script>" in page.inner_text("body")
    assert page.evaluate("window.hacked") is None
    assert page.locator("script").count() == (name == "class")
    assert page.locator("img:not([src^='data:image/']), [onerror]").count() == 0


def test_student_page_all_diagrams_fit_mobile_viewport(open_page):
    page = open_page(render_student_page(factories.build_result_with_all_diagrams(), "Lab"))
    assert measure_overflow(page) == 0
    assert [element.locator("g").count() for element in page.locator("svg.grid").all()] == [
        64,
        64,
        48,
        48,
        16,
    ]


def test_grid_incorrect_states_and_ties_are_visible_without_color(open_page):
    page = open_page(
        render_student_page(factories.build_result(factories.build_incorrect_exercise()), "Lab")
    )
    actual, expected = page.locator("svg.grid").all()
    assert actual.locator("g:has(.cross) .state").all_text_contents() == ["0", "6", "9", "10"]
    assert expected.locator(".cross").count() == 0
    assert [
        element.get_attribute("d").count("M") for element in expected.locator(".arrows").all()[:4]
    ] == [2, 1, 1, 2]


def test_student_page_print_media_wraps_code_and_expands_tables(open_page):
    page = open_page(render_student_page(factories.build_full_result(), "Lab"))
    count_clipped_listings = (
        "[...document.querySelectorAll('pre')]"
        ".filter(pre => pre.scrollWidth > pre.clientWidth).length"
    )
    count_hidden_tables = (
        "[...document.querySelectorAll('table')].filter(table => !table.checkVisibility()).length"
    )
    assert page.evaluate(count_clipped_listings) > 0
    assert page.evaluate(count_hidden_tables) > 0
    page.emulate_media(media="print")
    assert (page.evaluate(count_clipped_listings), page.evaluate(count_hidden_tables)) == (0, 0)


def test_fragment_in_dark_notebook_keeps_styles_isolated(open_page):
    theme = "<style>body, .output :is(p, pre, td, h3) { color: #eee; background: #111 }</style>"
    outside = (
        '<div id="outside"><h2>a</h2><p class="incorrect">b</p>'
        '<pre class="k">c</pre><svg></svg></div>'
    )
    styles = """() => [...document.querySelectorAll('body, #outside *')].map(element => {
        const style = getComputedStyle(element);
        return [style.color, style.background, style.font, style.margin, style.display];
    })"""
    before = open_page(theme + outside).evaluate(styles)
    fragment = render_result_fragment(factories.build_full_result())
    page = open_page(f'{theme}{outside}<div class="output">{fragment}</div>')
    assert page.evaluate(styles) == before
    inside = page.locator(".dpgrade :is(p, pre, td, h3)").evaluate_all(
        "elements => elements.map(element => getComputedStyle(element))"
        ".flatMap(style => [style.color, style.backgroundColor])"
    )
    assert inside
    assert not {"rgb(238, 238, 238)", "rgb(17, 17, 17)"} & set(inside)


def test_executed_page_mixed_outputs_shows_plots_and_errors(open_page):
    page = open_page(render_executed_page("ada", build_executed_notebook()))
    assert page.locator("img").first.evaluate("image => image.naturalWidth") == 900
    assert page.locator("pre.output").all_inner_texts()[1:] == ["a table", "KeyError: 3"]


def test_class_page_5000_students_supports_sorting_and_search(open_page):
    page = open_page(render_class_page(factories.build_class_results(5000)))

    def read_column(number):
        return page.evaluate(
            "css => [...document.querySelectorAll(css)].map(cell => cell.textContent.trim())",
            f"#students tr:not([hidden]) td:nth-child({number})",
        )

    assert len(read_column(1)) == 200
    page.click("#students th:nth-child(3) button")
    assert set(read_column(3)) == {"1.2"}
    page.click("#students th:nth-child(3) button")
    assert set(read_column(3)) == {"6"}
    page.click("#show-more")
    assert len(read_column(1)) == 400
    page.fill("#search", "U4999X")
    assert read_column(1) == ["Student 4999 s4999"]
    page.fill("#search", "zoe attention")
    assert read_column(1) == ["Zoë zoe"]
    page.fill("#search", "no-absolute")
    assert page.inner_text("#match-count") == "Showing 200 of 2500"
    page.click("#students th:nth-child(1) button")
    assert read_column(1)[:5] == [f"Student {number} s{number}" for number in (1, 2, 5, 6, 9)]
