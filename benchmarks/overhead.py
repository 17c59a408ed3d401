"""What supervision adds to a clean run of two workers, on a disk and on MinIO."""

import argparse
import json
import statistics
import sys
import time
import uuid

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import LambdaFilter
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter
from fsspec.core import url_to_fs

PLAIN = "import sys; from benchmarks.overhead import build; build(*sys.argv[1:3], *map(int, sys.argv[3:])).run()"
DOCUMENTS_A_SECOND = 1000
TEXT = " ".join(f"word{number * 7919 % 1009}" for number in range(300))


def keep(document):
    """About the work of a light quality filter. It is set in CPU time, so that a machine's changing speed cancels."""
    end = time.thread_time() + 1 / DOCUMENTS_A_SECOND
    while time.thread_time() < end:
        pass
    return True


def build(source, root, tasks: int, limit: int):
    steps = [JsonlReader(source, limit=limit), LambdaFilter(keep), JsonlWriter(f"{root}/out")]
    return LocalPipelineExecutor(steps, tasks=tasks, workers=2, logging_dir=f"{root}/logs")


def main():
    from benchmarks.rig import BUCKET, measure, minio
    from tests.support.night import RANKMEDIC

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only-short", action="store_true", help="only the ranks of 1 s on MinIO")
    options = parser.parse_args()
    with minio() as (folder, _):

        def seconds(way, source, tasks, limit):
            root = f"{source}-{uuid.uuid4().hex}"
            if way == "plain":
                return measure(sys.executable, "-c", PLAIN, source, root, tasks, limit).seconds
            given = {"source": source, "root": root, "tasks": tasks, "limit": limit}
            flags = [f"--param={key}={value}" for key, value in given.items()]
            return measure(*RANKMEDIC, "run", f"{__file__}:build", *flags, way).seconds

        def medians(ways, *arguments):
            rounds = [[seconds(way, *arguments) for way in ways] for _ in range(options.repeats)]
            return [statistics.median(times) for times in zip(*rounds, strict=True)]

        def write(source, files, documents):
            fs, path = url_to_fs(source)
            fs.makedirs(path, exist_ok=True)
            data = (json.dumps({"text": TEXT}) + "\n").encode() * documents
            fs.pipe({f"{path}/{number:03d}.jsonl": data for number in range(files)})
            return source

        for place, root in (("disk", str(folder)), ("MinIO", f"s3://{BUCKET}"))[options.only_short :]:
            short = write(f"{root}/short", 40, DOCUMENTS_A_SECOND)
            starts = medians(("plain", "--no-prefect"), short, 2, 1)
            print("{}: start {:.1f} s plain, {:.1f} s supervised".format(place, *starts))
            cases = [("1 s", short, 40), ("30 s", write(f"{root}/long", 2, 30 * DOCUMENTS_A_SECOND), 2)]
            for name, source, tasks in cases[: 1 if options.only_short else 2]:
                plain, ours = medians(("plain", "--no-prefect"), source, tasks, -1)
                plain, ours = plain - starts[0], ours - starts[1]
                print(f"{place}: {tasks} ranks of {name}: {ours:.1f} s against {plain:.1f} s, {ours / plain:.3f} times")


if __name__ == "__main__":
    main()
