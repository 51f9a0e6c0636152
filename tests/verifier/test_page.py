"""The HTML report, in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from kernelproof.report.page import html
from kernelproof.row import Status
from needs import need
from verifier.tools import row

MARKUP = """</script></style><img src=x onerror="window.ran=1">'&amp;<!--"""
HEAT_MAP = {"output": MARKUP, "shape": [2, 3], "rows": ["009", "000"]}
ROWS = [
    *(row(f"norm/width-{width}/fp16", share_of_bound=0.5, slack=2) for width in range(250)),
    row("rope/plain/bf16", target="cuda-sm80", share_of_bound=0.25),
    row("rope/tail/bf16", Status.DRIFT, "cuda-sm80", "only the last column", heat_map=HEAT_MAP),
    row(f"{MARKUP}/a/fp32", Status.LAUNCH_FAIL, MARKUP, MARKUP),
    row("rope/far/fp16", Status.SKIPPED, detail=MARKUP),
]


@pytest.fixture(scope="module")
def browser():
    program = need(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, tmp_path):
    """It must load nothing but itself, and raise no error."""
    file, troubles = tmp_path / "report.html", []
    file.write_text(html(ROWS), "utf-8")
    page = browser.new_page(offline=True)
    page.set_default_timeout(300_000)
    page.on("pageerror", lambda error: troubles.append(error))
    page.on(
        "request", lambda request: request.url.startswith("data:") or troubles.append(request.url)
    )
    page.goto(file.as_uri())
    yield page
    page.close()
    assert troubles == [file.as_uri()]


def shown(page):
    return page.locator("details:not([hidden]) summary span:first-of-type").all_inner_texts()


def test_the_grid_says_what_ran_where_and_how_close_it_came(page):
    assert page.inner_text("#verdict").startswith("Failed: 251 GREEN, 1 DRIFT")
    assert page.locator(".ran-on").all_inner_texts()[:2] == ["hardware", "simulator"]
    assert page.inner_text("#grid [data-op=norm]").split() == ["250", "GREEN", "0.50"]
    assert "widened 2 times" in page.inner_text("#remarks")


def test_the_first_failure_is_open_with_its_heat_map_and_replay_command(page):
    assert page.inner_text("details[open] code") == "kernelproof replay rope/tail/bf16"
    pixels = page.locator("details[open] img").evaluate(
        """image => {
            const context = new OffscreenCanvas(3, 2).getContext("2d");
            context.drawImage(image, 0, 0);
            return [...context.getImageData(0, 0, 3, 2).data].filter((_, i) => i % 4 == 2);
        }"""
    )
    assert [blue < 100 for blue in pixels] == [False, False, True, False, False, False]


def test_filters(page):
    assert len(shown(page)) == 200
    page.click("#more")
    assert len(shown(page)) == len(ROWS)
    page.select_option("#status", "failed")
    assert shown(page) == ["rope/tail/bf16", f"{MARKUP}/a/fp32"]
    page.fill("#search", "LAST column")
    assert shown(page) == ["rope/tail/bf16"]
    page.click("#grid [data-op=rope][data-target=cuda-sm80]")
    assert shown(page) == ["rope/tail/bf16", "rope/plain/bf16"]
    page.select_option("#dtype", "fp32")
    assert page.inner_text("#count") == f"0 of {len(ROWS)} cases"


def test_text_from_kernels_and_file_names_stays_text(page):
    page.locator("#grid button").last.click()
    page.click("details:not([hidden]) summary")
    assert page.inner_text("details:not([hidden]) p") == MARKUP
    assert page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [
        None,
        1,
        1,
    ]
