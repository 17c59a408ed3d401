"""Airflow's connections as the variables that the command reads. Their providers need not be installed."""

import json
import os
from typing import Any

from rankmedic.errors import RankmedicError
from rankmedic.storage.access import S3Access

_WEBHOOK_HOST = "hooks.slack.com/services"


def slack_variables(connection: Any, channel: str | None) -> dict[str, str | None]:
    """From a `slack` connection, whose password is a bot token, or a `slackwebhook` one."""
    extra, secret = connection.extra_dejson, connection.password or ""
    variables: dict[str, str | None] = {"SLACK_WEBHOOK_URL": None, "SLACK_BOT_TOKEN": None}
    if connection.conn_type == "slack" or secret.startswith("xox"):
        variables |= {"SLACK_BOT_TOKEN": secret}
        given = {"SLACK_CHANNEL": channel or extra.get("channel"), "SLACK_API_URL": extra.get("base_url")}
        return variables | {name: value for name, value in given.items() if value}
    host = connection.host or _WEBHOOK_HOST
    base = host if "://" in host else f"{connection.schema or 'https'}://{host}"
    url = secret if "://" in secret else f"{base.rstrip('/')}/{secret.lstrip('/')}".rstrip("/")
    return variables | {"SLACK_WEBHOOK_URL": url}


def notify_urls(connection: Any) -> str:
    """From an `apprise` connection, whose extra `config` has a `path` for each URL, or from any one's password."""
    config = connection.extra_dejson.get("config") or []
    if isinstance(config, str):
        config = json.loads(config)
    urls = [each["path"] for each in (config if isinstance(config, list) else [config])]
    if not (urls or connection.password):
        raise RankmedicError(f"the connection {connection.conn_id} has no Apprise URL. Give one as its password")
    return " ".join(urls) or str(connection.password)


def s3_access(connection: Any) -> S3Access:
    """From an `aws` connection."""
    extra = connection.extra_dejson
    services = extra.get("service_config") or {}
    return S3Access(
        endpoint_url=services.get("s3", {}).get("endpoint_url") or extra.get("endpoint_url"),
        sts_endpoint_url=services.get("sts", {}).get("endpoint_url"),
        identity_token_file=_identity_token_file(extra) if extra.get("role_arn") else None,
        region=extra.get("region_name"),
        access_key_id=connection.login or extra.get("aws_access_key_id"),
        secret_access_key=connection.password or extra.get("aws_secret_access_key"),
        session_token=extra.get("aws_session_token"),
        profile=extra.get("profile_name"),
        role_arn=extra.get("role_arn"),
        role_options=extra.get("assume_role_kwargs") or {},
        verify=extra.get("verify") is not False and (extra.get("verify") or True),
    )


def _identity_token_file(extra: dict[str, Any]) -> str | None:
    """Refuse a method that we lack, since assuming the role in another way could act as someone else."""
    method = extra.get("assume_role_method", "assume_role")
    if method == "assume_role":
        return None
    federation = extra.get("assume_role_with_web_identity_federation")
    if (method, federation) != ("assume_role_with_web_identity", "file"):
        raise RankmedicError(
            f"the connection's assume_role_method is {method}, and its federation is {federation}. "
            "Supported are assume_role, and assume_role_with_web_identity with the federation `file`."
        )
    if file := extra.get("assume_role_with_web_identity_token_file") or os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        return str(file)
    raise RankmedicError("the connection has no assume_role_with_web_identity_token_file")
