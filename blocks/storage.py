"""How S3 is reached."""

from typing import Any

from prefect.blocks.core import Block
from pydantic import Field, SecretStr

from rankmedic.blocks.lookup import read_block
from rankmedic.storage.access import S3Access
from rankmedic.storage.roles import with_role_assumed


class S3Storage(Block):
    """The S3 endpoint and credentials for rankmedic and for the ranks that it runs. Empty fields follow `AWS_*`.

    Example:
        ```python
        from rankmedic.blocks import S3Storage

        storage = S3Storage.load("BLOCK_NAME")
        ```
    """

    _block_type_name = "Rankmedic S3 Storage"
    _block_type_slug = "rankmedic-s3-storage"

    endpoint_url: str | None = Field(
        None,
        title="Endpoint URL",
        pattern=r"^(https?://.+)?$",
        description="For a store other than AWS, such as MinIO.",
    )
    region: str | None = Field(None, max_length=64, description="Such as eu-west-1.")
    access_key_id: SecretStr | None = Field(None, title="Access Key ID", description="The access key's id.")
    secret_access_key: SecretStr | None = Field(None, description="The access key's secret.")
    session_token: SecretStr | None = Field(
        None, description="For temporary credentials. A run reads the block again every two minutes."
    )
    profile: str | None = Field(None, description="A profile in the AWS config file, in place of keys.")
    role_arn: str | None = Field(None, title="Role ARN", max_length=2048, description="A role to assume, and to renew.")

    def access(self) -> S3Access:
        values = {name: getattr(self, name) for name in S3Storage.model_fields}
        plain: dict[str, Any] = {k: v.get_secret_value() if isinstance(v, SecretStr) else v for k, v in values.items()}
        return S3Access(**plain)


def s3_access(block: str) -> S3Access:
    """From our block, or from prefect-aws's credentials blocks. A role is assumed."""
    return with_role_assumed(_stated(block))


def _stated(block: str) -> S3Access:
    slug, fields = read_block(block, ("rankmedic-s3-storage", "aws-credentials", "minio-credentials"))
    if slug == "rankmedic-s3-storage":
        return S3Storage(**fields).access()
    client: dict[str, Any] = fields.get("aws_client_parameters") or {}
    return S3Access(
        endpoint_url=client.get("endpoint_url"),
        region=fields.get("region_name"),
        access_key_id=fields.get("aws_access_key_id") or fields.get("minio_root_user"),
        secret_access_key=fields.get("aws_secret_access_key") or fields.get("minio_root_password"),
        session_token=fields.get("aws_session_token"),
        profile=fields.get("profile_name"),
        role_arn=fields.get("assume_role_arn"),
        role_options=fields.get("assume_role_kwargs") or {},
        verify=client.get("verify") is not False and (client.get("verify_cert_path") or client.get("verify") or True),
    )
