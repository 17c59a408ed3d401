"""Pipeline files as people write them."""

import json
import os

from tests.entry_points.test_run import HEADER, run_file
from tests.support.night import rankmedic


def test_a_sibling_module_that_ends_in_run_launches_nothing(tmp_path):
    (tmp_path / "first.py").write_text(
        HEADER + "def note(data, rank, size):\n    open('ran', 'a').write(f'{rank} ')\n"
        "executor = LocalPipelineExecutor([note], tasks=3, workers=1, logging_dir='logs')\nexecutor.run()\n"
    )
    run_file(tmp_path, "from first import executor", "--ranks", 1)
    assert (tmp_path / "ran").read_text() == "1 "


def test_a_sibling_module_hides_no_library_of_ours(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/jinja2.py").write_text("raise SystemExit(9)")
    (tmp_path / "code/p.py").write_text(HEADER + "executor = LocalPipelineExecutor([], logging_dir='logs')")
    assert rankmedic("run", "code/p.py:executor", "--no-prefect", cwd=tmp_path).status == 0


def test_a_launch_in_the_file_that_a_factory_does_not_depend_on_is_warned_of(tmp_path):
    source = """
        def make():
            return LocalPipelineExecutor([], logging_dir="second")
        LocalPipelineExecutor([], logging_dir="first").run()
    """
    assert "first, which is incomplete and was not run" in run_file(tmp_path, source, "--json", name="make").warnings


def test_steps_with_pools_locks_and_odd_attributes(tmp_path):
    source = """
        import threading, time
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

        def shout(text):
            return text.upper()

        def save(text):
            time.sleep(0.5)
            open("saved", "w").write(text)

        class Busy(PipelineStep):
            def __init__(self):
                super().__init__()
                self.lock, self.pairs = threading.Lock(), {("a", "b"): 1}

            def run(self, data, rank=0, world_size=1):
                with self.lock, ProcessPoolExecutor(1) as pool:
                    ThreadPoolExecutor().submit(save, pool.submit(shout, "done").result())

        executor = LocalPipelineExecutor([Busy()], workers=2, logging_dir="logs")
        executor.run()
    """
    result = run_file(tmp_path, source)
    assert result.status == 0, result.out + result.err
    assert (tmp_path / "saved").read_text() == "DONE"
    assert json.loads((tmp_path / "logs/executor.json").read_text())["world_size"] == 1


def test_a_parameter_that_cannot_be_given_as_text_is_named(tmp_path):
    source = """
        import dataclasses
        @dataclasses.dataclass
        class Options:
            size: int
        def make(options: Options): ...
    """
    assert "--param options" in run_file(tmp_path, source, "--param", "options=3", name="make").refusal()


def test_an_input_file_whose_name_is_not_utf_8(night):
    night.script(1)
    os.rename(night.path("in/part-000.jsonl"), os.fsencode(night.path("in")) + b"/caf\xe9.jsonl")
    result = night.run()
    assert "INPUT_VANISHED" not in result.groups
    assert "arrived" not in result.warnings


def test_an_extractor_starts_within_its_time_out_and_is_held_to_it(script):
    script.write("""
        from datatrove.pipeline.extractors.base import BaseExtractor

        class Upper(BaseExtractor):
            def __init__(self):
                super().__init__(timeout=1)

            def extract(self, text):
                time.sleep(60 * (text == "slow"))
                return text.upper()

        documents = [Document(text, id=text) for text in ("one", "slow", "two")]
        if __name__ == "__main__":
            stage(documents, Upper(), JsonlWriter(f"{ROOT}/out"), tasks=1).run()
    """)
    assert script.as_main().status == 0
    assert script.ids() == ["one", "two"]
