"""What the fork server prepares for its ranks changes none of their settings."""

import sys

from tests.support.night import rankmedic

PROGRAM = """
import os, s3fs
from aiobotocore.httpsession import AIOHTTPSession
from rankmedic.workloads.datatrove.preload import import_ahead

import_ahead([], [])
usual = os.environ.get("AWS_CA_BUNDLE") or os.environ.get("REQUESTS_CA_BUNDLE") or True
off, first, second = (AIOHTTPSession(verify=each)._build_verify_context() for each in (False, usual, usual))
print(off.check_hostname, first.check_hostname, first is second, first.get_ca_certs() == second.get_ca_certs() != [])
"""


def test_no_two_clients_share_the_certificates_that_were_loaded_ahead():
    result = rankmedic(command=[sys.executable, "-c", PROGRAM])
    assert result.out.split() == ["False", "True", "False", "True"], result.err
