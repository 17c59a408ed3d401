"""In an attempt: notes the code and the shared files that are not those with which its stage began."""

import os
from collections.abc import Callable
from dataclasses import replace

from rankmedic.model.messages import Job
from rankmedic.model.receipts import Receipt
from rankmedic.text.sealing import seal
from rankmedic.workloads.shared_files import versions_of


class VersionsSeen:
    def __init__(self, job: Job, version_of_code: Callable[[str], str | None]) -> None:
        """Take a first look, before the work begins."""
        self._job = job
        self._version_of_code = version_of_code
        self.code = self._code_now()
        self.shared_files = versions_of(job.shared_files)
        self._lacked_paths = tuple(
            seal(path) for path, own in job.expected_paths.items() if not os.path.exists(os.path.expanduser(own))
        )
        self._lacked_variables = tuple(name for name in job.expected_variables if name not in os.environ)

    def add_to(self, receipt: Receipt) -> Receipt:
        """Take a second look. A file that has changed between the two has both versions."""
        code = _joined(self.code, self._code_now())
        files = _joined(self.shared_files, versions_of(self._job.shared_files))
        expected = {each.name: each.version for each in self._job.code}
        return replace(
            receipt,
            lacked_paths=self._lacked_paths,
            lacked_variables=self._lacked_variables,
            other_code={name: version for name, version in code.items() if version != expected[name]},
            other_shared_files={seal(url): seen for url, seen in files.items() if seen != self._job.shared_files[url]},
        )

    def _code_now(self) -> dict[str, str]:
        versions = {}
        for file in self._job.code:
            if version := self._version_of_code(file.path):
                versions[file.name] = version
        return versions


def _joined(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    """Merge two looks. A file whose versions differ gets both, as `first+second`."""
    joined = first | second
    for name, version in second.items():
        if name in first and first[name] != version:
            joined[name] = f"{first[name]}+{version}"
    return joined
