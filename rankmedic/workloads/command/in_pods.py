"""Prepares a command for pods, in which the user's files lie elsewhere."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace

from rankmedic.model.engines import POD_CODE, KubernetesConfig
from rankmedic.model.messages import Job
from rankmedic.workloads.code import OwnCode
from rankmedic.workloads.command.payload import PackedCommand
from rankmedic.workloads.pod_files import in_pod, is_small, with_needs


def for_pods(
    config: KubernetesConfig, job: Job, code: OwnCode, included: Sequence[str]
) -> tuple[KubernetesConfig, Job]:
    packed = job.payload
    assert isinstance(packed, PackedCommand)
    if packed.words and "/" not in packed.words[0]:  # a program that is found on the path belongs to the image
        code = replace(code, paths=code.paths - {shutil.which(packed.words[0])})
    config, job = with_needs(replace(config, included=tuple(included)), job, code, packed.words)
    copied = {path for path in config.named if config.is_only_here(path) and is_small(path)}
    copied |= {path for path in (*code.paths, *included) if os.path.isabs(path) and not config.is_shared(path)}
    words = tuple(_naming_copies(word, copied) for word in packed.words)
    renamed = {path for path in job.expected_paths if any(in_pod(path) in word for word in words)}
    return config, replace(
        job,
        payload=replace(packed, words=words, working_folder=str(job.working_folder)),
        code=tuple(each for each in job.code if config.is_shared(each.path)),  # a copy does not change
        expected_paths={path: own for path, own in job.expected_paths.items() if path not in renamed},
    )


def _naming_copies(word: str, copied: set[str]) -> str:
    """Replace each absolute path in the word with that of its copy in the pod, if it has one."""

    def renamed(found: re.Match[str]) -> str:
        path = os.path.normpath(found[0])
        while path not in copied and os.path.dirname(path) != path:
            path = os.path.dirname(path)
        return POD_CODE + found[0] if path in copied else found[0]

    if word in copied:
        return in_pod(word)
    return re.sub(r"""(?<![\w./:}~-])/[^\s=,:;'"<>|&()`]+""", renamed, word)
