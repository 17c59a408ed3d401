"""Assumes a role, with the credentials that the supervisor was started with.

While a run lasts, its environment holds the role's own credentials, and botocore reads the environment whenever it
renews anything. So the token service is asked from a child process that has the original one.
"""

import json
import subprocess
import sys
from dataclasses import replace

from rankmedic.errors import RankmedicError
from rankmedic.storage.access import S3Access, outer_environment

ASSUME_SECONDS = 120

_ASSUME = """
import json, sys
from botocore.session import Session
profile, client, request, token_file = json.load(sys.stdin)
sts = Session(profile=profile).create_client("sts", **client)
if token_file:
    keys = sts.assume_role_with_web_identity(WebIdentityToken=open(token_file).read(), **request)["Credentials"]
else:
    keys = sts.assume_role(**request)["Credentials"]
print(json.dumps([keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]]))
"""


def token_service(access: S3Access) -> str | None:
    """Return the endpoint to ask, or None for botocore's choice. A store other than AWS is its own token service."""
    stated = access.sts_endpoint_url or outer_environment().get("AWS_ENDPOINT_URL_STS")
    return stated or (None if access.is_aws else access.endpoint_url)


def with_role_assumed(access: S3Access) -> S3Access:
    if not access.role_arn:
        return access
    client = {
        "region_name": access.region or "us-east-1",
        "endpoint_url": token_service(access),
        "verify": None if access.verify is True else access.verify,
        "aws_access_key_id": access.access_key_id,
        "aws_secret_access_key": access.secret_access_key,
        "aws_session_token": access.session_token,
    }
    request = {"RoleArn": access.role_arn, "RoleSessionName": "rankmedic", **access.role_options}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _ASSUME],
            input=json.dumps([access.profile, client, request, access.identity_token_file]),
            env=outer_environment(),
            capture_output=True,
            errors="replace",
            timeout=ASSUME_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RankmedicError(f"cannot assume the role {access.role_arn}: no answer in {ASSUME_SECONDS} s") from None
    if done.returncode:
        cause = done.stderr.rpartition("\nbotocore.")[2].rpartition("exceptions.")[2][-500:]
        raise RankmedicError(f"cannot assume the role {access.role_arn}: {cause}")
    key, secret, token = json.loads(done.stdout)
    return replace(access, access_key_id=key, secret_access_key=secret, session_token=token, role_arn=None)
