"""Logging in as kubectl does, against a TLS server on loopback that asks for a token or a certificate."""

import base64
import json
import select
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from rankmedic.engines.kubernetes.api import Api
from rankmedic.errors import PipelineError


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """The CA has no key identifier, as that of an older EKS cluster has none."""
    folder = tmp_path_factory.mktemp("keys")
    new = "openssl req -x509 -config /dev/null -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    bare = "-addext subjectKeyIdentifier=none -addext authorityKeyIdentifier=none"
    for name, more in {
        "ca": "-addext basicConstraints=CA:TRUE",
        "other": "-addext basicConstraints=CA:TRUE",
        "server": "-CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:api.internal",
        "client": "-CA ca.crt -CAkey ca.key",
    }.items():
        command = f"{new} {bare} -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@contextmanager
def serving(handler, context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.handle_error = lambda *_: None
        server.socket = context.wrap_socket(server.socket, server_side=True) if context else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def cluster(keys, tmp_path, monkeypatch):
    state = SimpleNamespace(token="first", paths=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_known = self.connection.getpeercert() or self.headers["Authorization"] == f"Bearer {state.token}"
            state.paths.append(self.path)
            self.send_response(200 if is_known else 401)
            self.send_header("Content-Length", "13")
            self.end_headers()
            self.wfile.write(b'{"items": []}')

    def configure(user, **more):
        own = {"server": f"https://127.0.0.1:{state.port}", "tls-server-name": "api.internal"}
        own["certificate-authority-data"] = base64.b64encode((keys / "ca.crt").read_bytes()).decode()
        contexts = [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": "team"}}]
        files = {
            tmp_path / "first": {"current-context": "c", "contexts": contexts, "users": None},
            keys / "second": {"current-context": "x", "users": [{"name": "u", "user": user}]},
            tmp_path / "third": {"clusters": [{"name": "c", "cluster": own | more}]},
        }
        for file, content in files.items():
            file.write_text(json.dumps(content))
        monkeypatch.setenv("KUBECONFIG", ":".join(map(str, [tmp_path / "absent", *files])))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "ca.crt")
    context.load_cert_chain(keys / "server.crt", keys / "server.key")
    context.verify_mode, context.verify_flags = ssl.CERT_OPTIONAL, ssl.VERIFY_DEFAULT
    state.configure = configure
    with serving(Handler, context) as state.port:
        yield state


def plugin(status, before=""):
    program = f"import json, os, sys; {before}\nprint(json.dumps({{'status': {status}}}))"
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", program]}
    }


def test_several_files_are_merged_and_paths_start_from_their_own_file(cluster):
    cluster.configure({"client-certificate": "client.crt", "client-key": "client.key"})
    assert Api.connect(None).call("GET", "pods") == {"items": []}
    assert cluster.paths[-1] == "/api/v1/namespaces/team/pods"


def test_a_plugin_may_give_a_certificate_and_its_prompt_is_shown(cluster, keys, caplog):
    status = {
        "clientCertificateData": (keys / "client.crt").read_text(),
        "clientKeyData": (keys / "client.key").read_text(),
    }
    asks = "print('Visit the page for', json.loads(os.environ['KUBERNETES_EXEC_INFO'])['kind'], file=sys.stderr)"
    cluster.configure(plugin(status, asks))
    assert Api.connect(None).call("GET", "pods") == {"items": []}
    assert caplog.text.count("Visit the page for ExecCredential") == 1


def test_a_token_that_is_no_longer_accepted_is_fetched_again(cluster, tmp_path):
    (file := tmp_path / "token").write_text("first")
    cluster.configure(plugin(f"{{'token': open({str(file)!r}).read()}}"))
    api = Api.connect(None)
    cluster.token = "second"
    file.write_text("second")
    assert api.call("GET", "pods") == {"items": []}


def test_the_clusters_own_proxy_is_used(cluster):
    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", cluster.port)) as upstream:
                other = {self.connection: upstream, upstream: self.connection}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)

    with serving(Tunnel) as port:
        cluster.configure(
            {"token": "first"}, **{"proxy-url": f"http://127.0.0.1:{port}", "server": "https://api.internal"}
        )
        assert Api.connect(None).call("GET", "pods") == {"items": []}


@pytest.mark.parametrize(
    ("user", "words"),
    [
        ({"token": "wrong"}, "does not accept the credentials"),
        (plugin({}, "sys.exit('the SSO session has expired')"), "failed with status 1. the SSO session has expired"),
        (plugin({}), "neither a token nor a certificate"),
        ({"exec": {"apiVersion": "v1", "command": "no-such-login", "installHint": "Get it."}}, "cannot be run.*Get it"),
        ({"auth-provider": {"name": "gcp"}}, "auth-provider gcp is not supported"),
    ],
)
def test_a_login_that_cannot_work_is_refused_at_once(cluster, user, words):
    cluster.configure(user)
    with pytest.raises(PipelineError, match=words):
        Api.connect(None)


def test_a_server_of_another_ca_is_refused(cluster, keys):
    other = base64.b64encode((keys / "other.crt").read_bytes()).decode()
    cluster.configure({"token": "first"}, **{"certificate-authority-data": other})
    with pytest.raises(PipelineError, match="CERTIFICATE_VERIFY_FAILED"):
        Api.connect(None)
