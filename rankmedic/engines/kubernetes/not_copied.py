"""Tells a file that a pod was not given from a path that is wrong."""

import os
import re
from dataclasses import replace

from rankmedic.model.engines import POD_CODE, KubernetesConfig
from rankmedic.model.messages import Exit, State

_MISSING = re.compile(r"(?i)no such file|not found|does not exist|doesn't exist|can(?:no|')t (?:be )?(?:open|find)")
_PATH = re.compile(r"""(?<=')[^']+(?=')|(?<=")[^"]+(?=")|[^\s'"`:,()\[\]]*[./][^\s'"`:,()\[\]]*""")
_LAST_LINES = 4


def with_missing_copy(ended: Exit, config: KubernetesConfig) -> Exit:
    """Name the cause if the attempt's last words are about a missing file that is here, where the run was started."""
    if ended.succeeded or ended.state is not None:
        return ended
    for line in ended.log.strip().splitlines()[-_LAST_LINES:]:
        for text in _PATH.findall(line[:2000]) if _MISSING.search(line) else ():
            path = os.path.normpath(os.path.join(config.started_in, text.removeprefix(POD_CODE)))
            if text.strip("./") and config.is_only_here(path) and os.path.exists(path):
                said = f"rankmedic: {path} is on the machine that started the run, and not at that path in the pod."
                return replace(ended, state=State.NOT_COPIED, log=f"{ended.log.rstrip()}\n{said}")
    return ended
