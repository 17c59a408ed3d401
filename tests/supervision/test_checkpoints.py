"""A retry resumes inside its rank, and writes what plain datatrove writes."""

import ast
import gzip
import importlib
import inspect
import json
import os
import sys
import textwrap
from importlib import import_module

import numpy
import pytest
from datatrove.pipeline.filters import LambdaFilter
from hypothesis import given
from hypothesis import strategies as st

from rankmedic.workloads.datatrove.fingerprints import fingerprint_of
from rankmedic.workloads.datatrove.plain_values import decoded, encoded
from rankmedic.workloads.datatrove.stateless import STATEFUL, STOCK
from tests.support.night import rankmedic
from tests.support.resuming import content_of, write_drawn
from tests.support.script import Script

EVERY = "--checkpoint-every=0.01"
SEEDS = [0, *(pytest.param(n, marks=pytest.mark.system) for n in range(1, int(os.environ.get("DRAWN_PIPELINES", 8))))]


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_pipelines_that_are_killed_equal_plain_datatrove(tmp_path, request, seed):
    script = Script(tmp_path, request.getfixturevalue("bucket") if seed % 2 else None)
    declared = write_drawn(script, seed)
    plain = rankmedic(command=[sys.executable, script.file], cwd=tmp_path)
    assert plain.status == 0, plain.err
    expected = content_of(script)
    script.fs.rm([script.url("out"), script.url("logs")], recursive=True)
    (tmp_path / "faulty").touch()
    result = script.as_main(EVERY, *declared)
    assert (result.status, result.alerts, result.stage["recovered"]) == (0, {}, [0, 1]), result.err
    assert content_of(script) == expected
    assert any(step["replayed"] for step in result.stage["steps"])
    assert script.files("logs/rankmedic/checkpoints") == []


COSTLY = """
from datatrove.pipeline.filters import RegexFilter, SamplerFilter
from datatrove.pipeline.formatters import PIIFormatter
LEAST = {least}
def long_enough(text):
    return len(text) > LEAST
def costly(document):
    note(document.id)
    time.sleep({seconds})
    return long_enough(document.text)
steps = JsonlReader(f"{{ROOT}}/in"), {before} LambdaFilter(costly), {after} JsonlWriter(f"{{ROOT}}/out")
executor = stage(*steps, tasks=1)
"""
DECLARED = EVERY, "--stateless=costly"


def costly(script, after='trouble(0, 15, "bug"),', before="", least=0, seconds=0):
    (script.home / "notes").write_text("")
    return script.write(COSTLY.format(before=before, after=after, least=least, seconds=seconds))


@pytest.fixture
def failed(script, player):
    (script.home / "words").write_text("a")
    assert costly(script.add_input(1, 20).bug()).play(player, *DECLARED, "--include=words").status == 1
    return script


def test_the_log_outlives_a_failed_night_and_the_fix_of_a_later_step(failed, player):
    result = costly(failed, after="").play(player, *DECLARED)
    assert (result.status, len(failed.notes()), failed.ids()) == (0, 4, failed.ids("in"))
    assert (result.stage["steps"][1]["replayed"], failed.files("logs/rankmedic/checkpoints")) == (16, [])


@pytest.mark.parametrize("change", ["setting", "include", "input", "damage", "format", "redo"])
def test_an_entry_is_not_used_once_anything_that_it_depends_on_has_changed(failed, player, change):
    costly(failed, after="", least=int(change == "setting"))
    if change == "include":
        (failed.home / "words").write_text("b")
    if change == "input":
        failed.fs.pipe_file(path := failed.url("in/part0.jsonl"), failed.fs.cat_file(path).replace(b"the", b"a"))
    for path in failed.files("logs/rankmedic/checkpoints"):
        data = failed.fs.cat_file(path)
        later = gzip.compress(gzip.decompress(data).replace(b'"version": 1', b'"version": 2'))
        failed.fs.pipe_file(path, {"damage": data[:-3], "format": later}.get(change, data))
    result = failed.play(player, *DECLARED, *["--redo=all"] * (change == "redo"))
    assert (result.status, len(failed.notes()), failed.ids()) == (0, 20, failed.ids("in"))


def test_a_release_removes_the_log(script, player):
    assert costly(script.add_input(1, 20).bug()).play(player, *DECLARED, "--only-new=state").status == 1
    assert script.files("logs/rankmedic/checkpoints")
    assert player("release", "state", script.url("logs"), cwd=script.home).status == 0
    assert script.files("logs/rankmedic/checkpoints") == []


def test_the_bad_document_is_the_same_and_can_be_skipped(script, player):
    bad = 'LambdaFilter(lambda document: 1 / (document.id != "in/part0/15")),'
    result = costly(script.add_input(1, 20), after=bad).play(player, *DECLARED, "--skip-bad-documents=1")
    assert ([each["id"] for each in result.stage["skipped"]], len(script.ids())) == (["in/part0/15"], 19)
    assert len(script.notes()) == 20


def test_a_short_rank_stores_nothing(script, player):
    costly(script.add_input(1), after="").play(player, "--checkpoint-every=600", "--stateless=costly")
    assert (len(script.ids()), script.fs.exists(script.url("logs/rankmedic/checkpoints"))) == (10, False)


@pytest.mark.parametrize("workers", [1, 2])
def test_progress_is_free_so_a_rank_can_take_several_time_limits(script, player, workers):
    costly(script.add_input(1, 60), after="", seconds=0.05)
    script.file.write_text(script.file.read_text().replace("tasks=1", f"tasks=1, workers={workers}"))
    result = script.play(player, "--checkpoint-every=600", "--stateless=costly", "--rank-timeout=1", "--max-retries=0")
    (recovery,) = result.stage["recoveries"]
    assert (result.status, recovery["phrase"], script.ids()) == (0, "TIME_LIMIT", script.ids("in"))
    assert len(script.notes()) <= 60 + recovery["retries"]
    assert recovery["seconds_saved"] > 1


def test_an_attempt_that_gets_no_further_counts(script, player):
    stuck = "lambda data, *_: (os.kill(os.getpid(), 15) if n == 5 else each for n, each in enumerate(data)),"
    result = costly(script.add_input(1), after=stuck).play(player, *DECLARED, "--max-retries=1")
    assert (result.status, result.stage["groups"][0]["attempts"], len(script.notes())) == (1, 3, 6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--stateless=costly"], "needs --checkpoint-every"),
        ([EVERY, "--stateless=cheap"], "no step has a class or a function of that name. You could declare costly"),
        ([EVERY, "--stateless=PIIFormatter"], "step 2 cannot be logged, because it rotates"),
        ([EVERY, "--stateless=tag"], "only a filter, a formatter or an extractor"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(script, player, options, words):
    assert words in costly(script.add_input(1), before="PIIFormatter(), tag,").play(player, *options).refusal()


def test_no_subclass_is_presumed_and_trafilaturas_memory_is_named(script, player):
    script.add_input(1).write("""
        from datatrove.pipeline.extractors import Trafilatura
        from datatrove.pipeline.filters import RegexFilter
        class Mine(RegexFilter):
            pass
        executor = stage(JsonlReader(f"{ROOT}/in"), Mine("text"), Trafilatura(), tasks=1)
    """)
    warnings = script.play(player, EVERY).warnings
    assert "Step 3 (Trafilatura) is left out of the checkpoints" in warnings
    assert "No step is known to be stateless" in warnings


@pytest.mark.system
def test_the_option_is_suggested_when_a_retry_lost_time_that_it_would_save(script, player):
    script.fs.pipe_file(script.url("in/a.jsonl"), (json.dumps({"text": "a" * 20}) + "\n").encode() * 100_000)
    script.write("""
        from datatrove.pipeline.filters import RegexFilter
        def until_late(data, rank, world_size):
            began = time.monotonic()
            for document in data:
                if (HOME / "struck").exists():
                    return
                if time.monotonic() - began > 6:
                    (HOME / "struck").touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                yield document
        executor = stage(JsonlReader(f"{ROOT}/in"), RegexFilter("(a+)+b"), until_late, tasks=1)
    """)
    assert "With --checkpoint-every 1, a retry would resume" in script.play(player).stage["advice"]


_LOADED_ONCE = {"_model", "_downloaded", "_index_hashes", "_badwords_regex", "_warned_error"}
_LISTS = {"block_listed_domains", "block_listed_url", "banned_words", "banned_subwords", "soft_banned_words"}


def stock_class(name):
    modules = ("filters", "formatters", "extractors", "tokens", "decont")
    return next(filter(None, (getattr(import_module(f"datatrove.pipeline.{each}"), name, None) for each in modules)))


def state_in_source_of(cls):
    """The attributes that the class assigns after `__init__`, and any use of chance or of the time."""
    found = set()
    for each in (each for each in cls.__mro__ if each.__module__.startswith("datatrove.")):
        for method in ast.parse(textwrap.dedent(inspect.getsource(each))).body[0].body:
            for node in ast.walk(method) if getattr(method, "name", "__init__") != "__init__" else ():
                target = node.value if isinstance(node, ast.Subscript) else node
                is_own = isinstance(target, ast.Attribute) and getattr(target.value, "id", None) == "self"
                if is_own and isinstance(getattr(node, "ctx", None), ast.Store):
                    found.add(target.attr)
                if is_own and target.attr == "uniform":
                    found.add("chance")
                if isinstance(node, ast.Name) and node.id in ("random", "time", "datetime", "uuid"):
                    found.add("chance")
    return found


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_class_keeps_nothing_but_what_it_loads_once(name):
    allowed = {"C4BadWordsFilter": {"chance"}, "URLFilter": _LISTS}.get(name, set())
    assert state_in_source_of(stock_class(name)) <= _LOADED_ONCE | allowed


def test_every_stock_filter_formatter_and_extractor_is_accounted_for():
    packages = (import_module(f"datatrove.pipeline.{each}") for each in ("filters", "formatters", "extractors"))
    names = {name for package in packages for name, value in vars(package).items() if isinstance(value, type)}
    assert names - {*STOCK, *STATEFUL} == {"LambdaFilter"}
    assert "chance" in state_in_source_of(stock_class("SamplerFilter"))


_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.floats(width=32).map(numpy.float32),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


@given(_VALUES)
def test_a_logged_value_comes_back_with_its_types(value):
    assert ascii(decoded(json.loads(json.dumps(encoded(value))))) == ascii(value)


def test_a_fingerprint_has_the_order_of_rules_and_what_a_function_reaches_by_name(tmp_path, monkeypatch):
    def rule(document):
        return importlib.import_module("threshold").VALUE, rule.limit, os.environ["SOME_SETTING"], list(rules)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("SOME_SETTING", "1")
    (tmp_path / "threshold.py").write_text("VALUE = 1")
    rules, rule.limit = {"a": 1, "b": 2}, 1
    changes = [
        lambda: rules.update(a=rules.pop("a")),
        lambda: setattr(rule, "limit", 2),
        lambda: monkeypatch.setenv("SOME_SETTING", "2"),
        lambda: (tmp_path / "threshold.py").write_text("VALUE = 22"),
    ]
    seen = {fingerprint_of(LambdaFilter(rule))}
    for change in changes:
        change()
        seen.add(fingerprint_of(LambdaFilter(rule)))
    assert len(seen) == 5
