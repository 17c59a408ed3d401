"""The shipped Kubernetes deployment, with a real Prefect server, and a worker in a pod."""

import json
import os
from datetime import UTC, datetime

from s3fs import S3FileSystem

from tests.support.kubernetes import ADDRESS, IMAGE
from tests.support.prefect import prefect_server
from tests.support.servers import KEY, QUIET, ROOT, SECRET

_BLOCKS = """
import sys
from rankmedic.blocks import S3Storage, SlackNotifier
S3Storage(endpoint_url=sys.argv[1], access_key_id=sys.argv[2], secret_access_key=sys.argv[3]).save("nightly")
SlackNotifier(webhook_url="http://127.0.0.1:1/services/T0/B0/none", when="failure").save("nightly")
"""


def run_the_deployment(space, bucket, home, environment):
    """In place of the Dockerfile's image, the checkout is mounted where that has it."""
    prefect, day = str(environment / "bin/prefect"), datetime.now(UTC).date()
    fs = S3FileSystem(skip_instance_cache=True)
    fs.pipe_file(f"{bucket}/raw/{day}/0.jsonl", b'{"text": "three whole words"}')
    file = home / "prefect.yaml"
    shipped = (ROOT / "deployments/kubernetes/prefect.yaml").read_text().replace(" * * *", " 29 2 *")
    file.write_text(shipped.replace("team/supervisor:3", IMAGE).replace("team/crawl:3", IMAGE))
    space.kubectl("apply", "-f", f"{ROOT}/deployments/kubernetes/rbac.yaml")
    space.kubectl("create", "rolebinding", "worker", "--clusterrole=admin", f"--serviceaccount={space.name}:default")
    with prefect_server(home, ADDRESS, prefect) as server:
        variables = {name: value for name, value in QUIET.items() if "ACCESS_KEY" not in name}
        variables |= {"PATH": f"{environment}/bin:/usr/bin", "HOME": "/tmp", "PREFECT_API_URL": f"{server.url}/api"}
        variables["PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES"] = space.name
        mounts = [{"name": "code", "mountPath": path, "readOnly": True} for path in (str(ROOT), "/opt/rankmedic")]
        volumes = [{"name": "code", "hostPath": {"path": str(ROOT)}}]
        server.command(str(environment / "bin/python"), "-c", _BLOCKS, os.environ["AWS_ENDPOINT_URL"], KEY, SECRET)
        server.command(prefect, "work-pool", "get-default-base-job-template", "-t", "kubernetes", "-f", "job.json")
        template = json.loads((home / "job.json").read_text())
        spec = template["job_configuration"]["job_manifest"]["spec"]["template"]["spec"]
        spec["volumes"], spec["containers"][0]["volumeMounts"] = volumes, mounts
        for name, value in {"namespace": space.name, "env": variables}.items():
            template["variables"]["properties"][name]["default"] = value
        (home / "job.json").write_text(json.dumps(template))
        server.command(prefect, "work-pool", "create", "kubernetes", "-t", "kubernetes", "--base-job-template=job.json")
        server.command(
            prefect, "deploy", "--prefect-file", str(file), "--all", "--no-prompt", env={"NIGHTLY_ROOT": bucket}
        )
        worker = {"name": "worker", "image": IMAGE, "command": [prefect, "worker", "start", "--pool", "kubernetes"]}
        worker |= {"volumeMounts": mounts, "env": [{"name": name, "value": value} for name, value in variables.items()]}
        space.create("v1", "Pod", {"containers": [worker], "volumes": volumes}, "worker")
        small = {"workers": 1, "cpus": 0.5, "mem_per_cpu_gb": 1}
        run = server.start("run-pipeline/nightly-on-kubernetes", params={"root": bucket, "tasks": 1}, resources=small)
        assert server.end_of(run) == "COMPLETED", space.kubectl("logs", "worker")
    assert fs.exists(f"{bucket}/clean/{day}/00000.jsonl.gz")
