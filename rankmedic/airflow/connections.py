"""Airflow's connections as the variables that the command reads. Their providers need not be installed."""

from typing import Any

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


def s3_access(connection: Any) -> S3Access:
    """From an `aws` connection."""
    extra = connection.extra_dejson
    return S3Access(
        endpoint_url=(extra.get("service_config") or {}).get("s3", {}).get("endpoint_url") or extra.get("endpoint_url"),
        region=extra.get("region_name"),
        access_key_id=connection.login or extra.get("aws_access_key_id"),
        secret_access_key=connection.password or extra.get("aws_secret_access_key"),
        session_token=extra.get("aws_session_token"),
        profile=extra.get("profile_name"),
        role_arn=extra.get("role_arn"),
        role_options=extra.get("assume_role_kwargs") or {},
        verify=extra.get("verify") is not False and (extra.get("verify") or True),
    )
