"""Does once, in the fork server, what each rank would repeat. It opens no connection and starts no thread."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from rankmedic.workloads.source import launches_intercepted


def import_ahead(modules: Iterable[str], step_classes: Iterable[str]) -> None:
    for module in modules:
        # The rank will meet the same error, and report it.
        with suppress(Exception), launches_intercepted(lambda _: None):
            importlib.import_module(module)
    for name in step_classes:
        with suppress(Exception):
            # A step's `__new__` reads the metadata of every installed package, the first time.
            cls = pkgutil.resolve_name(name)
            cls.__new__(cls)
    share_library_folders()
    if "s3fs" in sys.modules:
        with suppress(Exception):
            _share_s3_model()


@cache
def share_library_folders() -> None:
    """Find the library folders once. loguru does that for each sink, and a rank adds four sinks.

    If another version of loguru breaks this, the ranks only start more slowly.
    """
    with suppress(Exception):
        from loguru._better_exceptions import ExceptionFormatter

        formatter: Any = ExceptionFormatter
        folders = formatter._get_lib_dirs()
        formatter._get_lib_dirs = staticmethod(lambda: folders)


@cache
def _share_s3_model() -> None:
    """Reading botocore's description of S3 is half the cost of a new client, so every session gets one loader."""
    import botocore
    from botocore.loaders import create_loader

    path = os.environ.get("AWS_DATA_PATH")
    loader = create_loader(path)
    for kind in ("service-2", "endpoint-rule-set-1"):
        loader.load_service_model("s3", kind, api_version=None)
    for name in ("endpoints", "partitions", "sdk-default-configuration", "_retry"):
        loader.load_data_with_path(name)

    def share(session: Any) -> None:
        if os.environ.get("AWS_DATA_PATH") == path:
            session.register_component("data_loader", loader)

    botocore.register_initializer(share)
