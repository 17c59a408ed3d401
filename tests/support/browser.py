"""Debian's Chromium, headless."""

import shutil
import tempfile
from contextlib import contextmanager

import fsspec
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import sync_playwright

from tests.conftest import require

# It can resolve nothing but loopback, so neither it nor a page calls home.
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@contextmanager
def page_at(url, **options):
    """A file must load without a script error, and without asking for anything else."""
    require(chromium := shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=_FLAGS) as browser:
        page, surprises = browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options), []
        if url.startswith("file:"):
            page.on("pageerror", lambda error: surprises.append(error))
            page.on(
                "request",
                lambda request: request.url.partition("#")[0] == url.partition("#")[0] or surprises.append(request.url),
            )
        page.goto(url)
        yield page
        assert surprises == []


def violations(page):
    """What axe-core finds against WCAG and its own best practices."""
    found = Axe().run(page).response["violations"]
    return [(each["id"], [node["html"][:200] for node in each["nodes"][:3]]) for each in found]


def check_page(result):
    """The page that a run left, on any storage, shows each failed rank and is accessible."""
    with fsspec.open(result.json["page"], "rb") as stored, tempfile.NamedTemporaryFile(suffix=".html") as copy:
        copy.write(stored.read())
        copy.flush()
        with page_at(f"file://{copy.name}") as page:
            for phrase, ranks in result.groups.items():
                page.locator(".stage input").last.fill(str(ranks[0]))
                assert phrase in page.locator(".detail h4").first.inner_text()
            assert result.groups
            assert violations(page) == []
