"""Makes an HTTP client that is logged in to a cluster.

Neither lightkube nor the official client does all that kubectl does: both hide a plug-in's prompt, and both let Python
refuse an older cluster's CA.
"""

import base64
import json
import logging
import os
import ssl
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx2

from rankmedic.engines.kubernetes.kubeconfig import Context
from rankmedic.errors import describe
from rankmedic.text.clean import clean
from rankmedic.text.redact import redact

PLUGIN_SECONDS = 300
"""Long enough for a person to follow a prompt."""
REQUEST_SECONDS = 30
_TOKEN_FILE_SECONDS = 60

log = logging.getLogger(__name__)


class LoginFailed(Exception):
    pass


class Login:
    def __init__(self, context: Context) -> None:
        self._context, self._lock = context, threading.Lock()
        self._client: httpx2.Client | None = None
        self._expires: datetime | None = None
        name = context.cluster.get("tls-server-name")
        self.extensions = {"sni_hostname": name} if name else {}
        """For each request."""

    def client(self, refused: httpx2.Client | None = None) -> httpx2.Client:
        """Log in again if the credentials have expired, or if the server has `refused` those of this client."""
        with self._lock:
            has_expired = self._expires is not None and datetime.now(UTC) >= self._expires
            if self._client is None or self._client is refused or has_expired:
                try:
                    self._client = self._new_client()
                except (OSError, ValueError, LookupError, TypeError, ImportError) as error:
                    raise LoginFailed(f"the kubeconfig's settings cannot be used: {describe(error)}") from None
            return self._client

    def _new_client(self) -> httpx2.Client:
        cluster, user = self._context.cluster, self._context.user
        token, certificate, key = user.get("token"), _pem(user, "client-certificate"), _pem(user, "client-key")
        if user.get("tokenFile"):
            token = Path(user["tokenFile"]).read_text().strip()
            self._expires = datetime.now(UTC) + timedelta(seconds=_TOKEN_FILE_SECONDS)
        elif provider := user.get("auth-provider"):
            token = _token_of_provider(provider)
        elif user.get("exec") and not (token or certificate):
            status = _run_plugin(user["exec"], cluster)
            token, certificate, key = (status.get(n) for n in ("token", "clientCertificateData", "clientKeyData"))
            expiry = status.get("expirationTimestamp")
            self._expires = datetime.fromisoformat(expiry).astimezone(UTC) if expiry else None
        headers = [("Authorization", f"Bearer {token}")] if token else []
        if user.get("as"):
            headers.append(("Impersonate-User", user["as"]))
            headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
        server = cluster["server"]
        return httpx2.Client(
            base_url=server if "://" in server else f"https://{server}",
            headers=headers,
            auth=(user["username"], user.get("password", "")) if user.get("username") else None,
            verify=_tls(cluster, certificate, key),
            proxy=cluster.get("proxy-url") or None,
            timeout=REQUEST_SECONDS,
        )


def _pem(entry: Mapping[str, Any], name: str) -> str | None:
    if data := entry.get(f"{name}-data"):
        return base64.b64decode(data).decode()
    return Path(entry[name]).read_text() if entry.get(name) else None


def _tls(cluster: Mapping[str, Any], certificate: str | None, key: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=_pem(cluster, "certificate-authority"))
    # From 3.13 on, Python asks more of a CA than kubectl does, and more than older EKS clusters give.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cluster.get("insecure-skip-tls-verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate:
        with tempfile.NamedTemporaryFile("w") as file:  # `ssl` takes a key only from a file
            file.write(f"{certificate}\n{key}\n")
            file.flush()
            context.load_cert_chain(file.name)
    return context


def _token_of_provider(provider: Mapping[str, Any]) -> str:
    if provider.get("name") != "oidc" or "id-token" not in provider.get("config", {}):
        raise LoginFailed(f"the auth-provider {provider.get('name')} is not supported. Use a login plug-in (exec)")
    return str(provider["config"]["id-token"])


def _run_plugin(plugin: Mapping[str, Any], cluster: Mapping[str, Any]) -> dict[str, Any]:
    """Return the status of its ExecCredential. What it writes to standard error is for a person, and is shown."""
    command, mode = plugin["command"], plugin.get("interactiveMode")
    is_interactive = mode != "Never" and bool(sys.stdin and sys.stdin.isatty())
    if mode == "Always" and not is_interactive:
        raise LoginFailed(f"the login plug-in {command} needs a terminal, and this run has none")
    variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    variables["KUBERNETES_EXEC_INFO"] = _request_to(plugin, cluster, is_interactive=is_interactive)
    last_lines: deque[str] = deque(maxlen=5)
    with tempfile.TemporaryFile() as answer:
        try:
            process = subprocess.Popen(
                [command, *(plugin.get("args") or ())],
                env=os.environ | variables,
                stdin=None if is_interactive else subprocess.DEVNULL,
                stdout=answer,
                stderr=None if is_interactive else subprocess.PIPE,
                errors="replace",
            )
        except OSError as error:
            hint = " ".join(plugin.get("installHint", "").split())
            raise LoginFailed(f"the login plug-in {command} cannot be run: {error.strerror}. {hint}".strip()) from None
        relay = threading.Thread(target=_relay, args=(process.stderr or (), last_lines), daemon=True)
        relay.start()
        try:
            code = process.wait(PLUGIN_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            code = process.wait()
            last_lines.append(f"It did not answer within {PLUGIN_SECONDS} s.")
        relay.join(1)
        if code:
            raise LoginFailed(f"the login plug-in {command} failed with status {code}. {' '.join(last_lines)}".strip())
        answer.seek(0)
        return _status_in(answer.read(), command)


def _request_to(plugin: Mapping[str, Any], cluster: Mapping[str, Any], *, is_interactive: bool) -> str:
    spec: dict[str, Any] = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        own = {name: value for name, value in cluster.items() if name not in ("extensions", "certificate-authority")}
        if authority := _pem(cluster, "certificate-authority"):
            own["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
        for each in cluster.get("extensions") or ():
            if each["name"] == "client.authentication.k8s.io/exec":
                own["config"] = each["extension"]
        spec["cluster"] = own
    return json.dumps({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec})


def _relay(lines: Iterable[str], last_lines: deque[str]) -> None:
    for line in lines:
        if text := redact(clean(line)).strip():
            last_lines.append(text)
            log.warning("The Kubernetes login says: %s", text)


def _status_in(answer: bytes, command: str) -> dict[str, Any]:
    try:
        status = dict(json.loads(answer)["status"])
    except (ValueError, LookupError, TypeError):
        status = {}
    if not (status.get("token") or status.get("clientCertificateData")):
        raise LoginFailed(f"the login plug-in {command} gave neither a token nor a certificate")
    return status
