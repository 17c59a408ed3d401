"""The digest of the user's code and settings."""

import pytest
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.filters.base_filter import BaseFilter

from rankmedic.workloads.code import own_code, scripts_in
from rankmedic.workloads.datatrove.settings import settings_of


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "steps").mkdir()
    (tmp_path / "steps/quality.py").write_text("from . import limits\nimport pyarrow.parquet")
    (tmp_path / "steps/limits.py").write_text("LEAST = 1")
    (tmp_path / "unused.py").write_text("import duckdb")
    (tmp_path / "main.py").write_text("import json, datatrove\ndef step():\n    from steps.quality import Quality")
    return tmp_path


def test_imports_are_followed_through_the_users_own_modules(project):
    def read():
        return own_code([(str(project / "main.py"), None)], str(project))

    before = read()
    assert sorted(before.digests) == [f"the code of {name}.py" for name in ("main", "steps/limits", "steps/quality")]
    assert before.libraries == {"json", "pyarrow"}
    (project / "steps/limits.py").write_text("# a comment\nLEAST  =  1\n")
    assert read() == before
    (project / "steps/limits.py").write_text("LEAST = 2")
    assert [name for name, _ in read().digests.items() - before.digests.items()] == ["the code of steps/limits.py"]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["./job", "data.csv"], ["job"]),
        (["sh", "-c", "cat data.csv|./job>out"], ["job"]),
        (["python", "-m", "steps.limits"], ["steps/limits.py"]),
        (["python", "-u", "main.py"], ["main.py", "steps/limits.py", "steps/quality.py"]),
    ],
)
def test_the_scripts_that_a_command_names(project, words, names):
    (project / "job").write_text("#!/bin/sh\n")
    (project / "data.csv").write_text("a,b\n")
    found = sorted(name.removeprefix("the code of ") for name in scripts_in(words).digests)
    assert [name for name in found if not name.startswith("/")] == names


class Quality(BaseFilter):
    def __init__(self, least):
        super().__init__()
        self._least, self.client = least, object()

    def filter(self, document):
        return True


def longer_than(least):
    return LambdaFilter(lambda document: len(document.text) > least)


@pytest.mark.parametrize("make", [Quality, longer_than, lambda n: Quality({str(k): k == n for k in range(20_000)})])
def test_a_plain_setting_counts_wherever_the_step_keeps_it(make):
    assert settings_of([make(1)]) == settings_of([make(1)]) != settings_of([make(2)])
