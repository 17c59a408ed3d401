"""The HTML page, in headless Chromium."""

import pytest

from tests.diagnosis.test_diagnose import files_of, make
from tests.support.browser import page_at
from tests.support.night import rankmedic

pytestmark = pytest.mark.system
HOSTILE = "</script><img src=x onerror=\"document.title='owned'\"><!-- {{ 7*7 }}"


def test_a_run_leaves_a_page_on_which_a_click_opens_a_ranks_attempts(night):
    result = night.script(6, {1: ["kill", "reset"], 4: "bug"}).run()
    with page_at(f"file://{result.json['page']}") as page:
        assert "5 of 6 ranks complete" in page.inner_text("h1")
        assert page.locator(".map .cell").all_inner_texts() == ["", "↻", "", "", "A", ""]
        assert "KeyError: 'language'" in page.inner_text(".detail")
        page.click(".map [data-rank='1']")
        attempts = ["Attempt 1: KILLED", "Attempt 2: CONNECTION_FAILED", "Attempt 3: succeeded"]
        assert page.locator(".detail h4").all_inner_texts() == attempts
        assert (page.locator("svg rect").count(), page.locator("svg .wait").count()) == (8, 2)
        assert "(bottleneck)" in page.inner_text("table")
        light = page.evaluate("getComputedStyle(document.body).backgroundColor")
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_ten_thousand_ranks_whose_logs_hold_markup(tmp_path):
    logs = {rank: f"ValueError: {HOSTILE} in row {rank}\n".encode() for rank in range(0, 10_000, 100)}
    folder = make(tmp_path / "logs", files_of(10_000, set(range(10_000)) - logs.keys(), logs))
    assert rankmedic("diagnose", folder, "--html", tmp_path / "page.html").status == 1
    with page_at(f"file://{tmp_path}/page.html") as page:
        assert page.locator(".map .cell").count() == 10_000
        page.click(".map [data-rank='700']")
        assert f"{HOSTILE} in row 700" in page.inner_text(".detail")
        assert HOSTILE in page.inner_text(".cause pre")
        assert page.locator("img").count() == 0
