"""Does once, in the fork server, what each rank would repeat. It opens no connection and starts no thread."""

import asyncio
import importlib
import os
import pkgutil
import sys
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any

from rankmedic.workloads.source import launches_intercepted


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
    with suppress(Exception):
        _share_library_folders()
    if "s3fs" in sys.modules:
        with suppress(Exception):
            _share_s3_model()
            _rehearse_s3_client()


def _share_library_folders() -> None:
    """loguru works these out for each sink, and a rank adds four."""
    from loguru._better_exceptions import ExceptionFormatter

    formatter: Any = ExceptionFormatter
    folders = formatter._get_lib_dirs()
    formatter._get_lib_dirs = staticmethod(lambda: folders)


def _share_s3_model() -> None:
    """Reading botocore's description of S3 is half the cost of a new client."""
    import botocore.session

    botocore.session.create_loader = cache(botocore.session.create_loader)
    loader = botocore.session.create_loader(os.environ.get("AWS_DATA_PATH"))
    for kind in ("service-2", "endpoint-rule-set-1"):
        loader.load_service_model("s3", kind, api_version=None)
    for name in ("endpoints", "partitions", "sdk-default-configuration", "_retry"):
        loader.load_data_with_path(name)


def _rehearse_s3_client() -> None:
    """Make a client that sends nothing, and keep the results of botocore's pure functions for the real ones."""
    import botocore.client
    import botocore.hooks
    import botocore.useragent
    from aiobotocore.config import AioConfig
    from aiobotocore.session import AioSession

    botocore.hooks.accepts_kwargs = _remembered(botocore.hooks.accepts_kwargs, lambda f: getattr(f, "__code__", f))
    aliaser, creator, agent = botocore.hooks.EventAliaser, botocore.client.ClientCreator, botocore.useragent
    aliaser._alias_event_name = _remembered(aliaser._alias_event_name, lambda _, name: name)
    creator._load_service_model = _remembered(creator._load_service_model, lambda _, *name: name)
    agent.sanitize_user_agent_string_component = cache(agent.sanitize_user_agent_string_component)

    async def rehearse() -> None:
        keys = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
        config = AioConfig(defaults_mode="legacy")  # the mode `auto` would ask the instance's metadata service
        async with AioSession().create_client("s3", config=config, **keys) as client:
            client.meta.service_model.shape_for_error_code("NoSuchKey")
            for operation in ("get_object", "put_object", "head_object"):
                await client.generate_presigned_url(operation, {"Bucket": "none", "Key": "none"})
            _load_certificates(client._endpoint.http_session)

    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(rehearse())
    finally:
        loop.close()


def _load_certificates(session: Any) -> None:
    """Reading the trusted certificates takes a client longer than all else, even for an endpoint without TLS.

    The first client of each rank that has the same `verify` setting gets the result, so no two clients share it.
    """
    build = type(session)._build_verify_context
    ready = {session._verify: build(session)}
    type(session)._build_verify_context = lambda other: ready.pop(other._verify, None) or build(other)


def _remembered(function: Callable[..., Any], key: Callable[..., Hashable]) -> Callable[..., Any]:
    results: dict[Hashable, Any] = {}

    def recall(*args: Any) -> Any:
        if (known := key(*args)) not in results:
            results[known] = function(*args)
        return results[known]

    return recall
