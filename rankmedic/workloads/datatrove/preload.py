"""Does once, in the fork server, what each rank would repeat. It opens no connection and starts no thread."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from rankmedic.workloads.datatrove.source import launches_intercepted


def import_ahead(modules: Iterable[str], step_classes: Iterable[str]) -> None:
    for module in modules:
        with (
            suppress(Exception),
            launches_intercepted(lambda _: None),
        ):  # the rank will meet the same error, and report it
            importlib.import_module(module)
    for name in step_classes:
        with suppress(Exception):
            # A step's `__new__` reads the metadata of every installed package, the first time.
            cls = pkgutil.resolve_name(name)
            cls.__new__(cls)
    if "s3fs" in sys.modules:
        with suppress(Exception):
            _share_s3_model()


def _share_s3_model() -> None:
    """Reading botocore's description of S3 is half the cost of a new client."""
    import botocore.session

    botocore.session.create_loader = cache(botocore.session.create_loader)
    loader = botocore.session.create_loader(os.environ.get("AWS_DATA_PATH"))
    for kind in ("service-2", "endpoint-rule-set-1"):
        loader.load_service_model("s3", kind, api_version=None)
    for name in ("endpoints", "partitions", "sdk-default-configuration", "_retry"):
        loader.load_data_with_path(name)
