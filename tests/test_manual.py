"""The lists of the manual that must follow the code."""

import re

from rankmedic.model.alerts import AlertKind
from rankmedic.outputs.phrasing import ALERT_HEADLINES
from tests.support.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_or_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_every_alert_is_listed_and_has_a_headline():
    assert set(ALERT_HEADLINES) == set(AlertKind)
    page = (ROOT / "docs/audit.md").read_text()
    assert [kind for kind in AlertKind if f"`{kind}`" not in page] == []


def test_every_module_that_patches_the_users_process_is_listed():
    section = (ROOT / "docs/architecture.md").read_text().split("## Patches")[1].split("\n## ")[0]
    listed = set(re.findall(r"^\| `([\w/]+\.py)`", section, re.MULTILINE))
    package = ROOT / "rankmedic"
    patching = set()
    for module in package.rglob("*.py"):
        if re.search(r"\baround\(|patches\.set\(", module.read_text()):
            patching.add(str(module.relative_to(package)))
    assert patching - listed == {"runner/inside/patches.py"}
    assert [name for name in listed if not (package / name).exists()] == []
