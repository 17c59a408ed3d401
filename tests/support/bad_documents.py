"""Pipelines in which single documents break a step, and what every engine must make of them."""

import textwrap

STEPS = """
import ctypes, re
from datatrove.executor import RayPipelineExecutor, SlurmPipelineExecutor
from datatrove.pipeline.base import PipelineStep
from datatrove.pipeline.filters.base_filter import BaseFilter


def meet(text):
    how = text.partition("!")[2]
    if how == "raise":
        raise ValueError("cannot parse")
    if how == "segfault":
        ctypes.string_at(0)
    if how == "memory":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "spin":
        re.match(r"(a+)+$", "a" * 60 + "b")
    return text


def a_filter():
    return LambdaFilter(lambda document: not meet(document.text).endswith("3"))


class Extractor(PipelineStep):
    def run(self, data, rank=0, world_size=1):
        for document in data:
            yield Document(meet(document.text).upper(), document.id)


class BatchFilter(BaseFilter):
    def __init__(self):
        super().__init__(batch_size=4)

    def filter(self, document):
        raise NotImplementedError

    def filter_batch(self, batch):
        return [bool(text) for text in map(meet, [document.text for document in batch])]


def batching(data, rank, world_size):
    batch = []
    for document in data:
        batch.append(document)
        if len(batch) == 4:
            list(map(meet, [each.text for each in batch]))
            yield from batch
            batch = []
    list(map(meet, [each.text for each in batch]))
    yield from batch

"""


def prepare(script, body, faults):
    """`faults` says how the documents with these ids fail. `clean` is the same input without them."""
    script.add_input(3).write(STEPS + textwrap.dedent(body))
    for path in script.files("in"):
        lines = script.fs.cat_file(path).decode().splitlines(keepends=True)
        struck = {line: how for line in lines for each, how in faults.items() if f'"{each}"' in line}
        marked = (line.replace('"}', f'!{struck[line]}"}}') if line in struck else line for line in lines)
        script.fs.pipe_file(path, "".join(marked).encode())
        script.fs.pipe_file(path.replace("/in/", "/clean/"), "".join(n for n in lines if n not in struck).encode())
    return script


def plain_without_them(script):
    """Run plain datatrove on the clean input, and return the ids that it writes."""
    source = script.file.read_text()
    plain = source.replace('/in"', '/clean"').replace('/out"', '/plain"').replace("/work", "/plain-work")
    script.file.write_text(plain.replace("/{logs}", "/plain-{logs}").replace("ENGINE = ", "ENGINE = None and "))
    script.plain()
    script.file.write_text(source)
    return script.ids("plain")


def check_every_kind_of_failure(script, steps, engine="None"):
    faults = {"in/part0/5": "raise", "in/part1/2": "segfault", "in/part1/6": "memory", "in/part2/9": "spin"}
    body = f"""
        ENGINE = {engine}
        steps = [JsonlReader(f"{{ROOT}}/in"), {steps}, JsonlWriter(f"{{ROOT}}/out")]
        executor = ENGINE(steps, tasks=3, logging_dir=f"{{ROOT}}/logs") if ENGINE else stage(*steps, tasks=3, workers=1)
    """
    expected = plain_without_them(prepare(script, body.replace("workers=1", "workers=3"), faults))
    result = script.run("--skip-bad-documents", 4, "--stall-timeout", 3, "--max-memory-factor", 1)
    assert (result.status, result.alerts) == (0, {"documents_skipped": False}), result.err
    assert sorted(each["id"] for each in result.stage["skipped"]) == sorted(faults)
    assert script.ids() == expected
