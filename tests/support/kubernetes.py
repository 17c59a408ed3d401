"""A real Kubernetes of two nodes on this machine. It needs root and cgroup v1.

`python -m tests.support.kubernetes COMMAND...` starts it, runs the command on its network, and ends it. The control
plane and each node have namespaces of their own, joined by a bridge that has no route out. The image holds only
`sleep`, and the runtime mounts this machine's Python and libraries into every container.
"""

import hashlib
import io
import json
import os
import platform
import re
import secrets
import shlex
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.servers import ROOT, until

TOOLS = ROOT / ".tools/kubernetes"
ADDRESS, IMAGE, NODES = "10.200.0.1", "localhost/work:1", ("node1", "node2")
_PATH = os.pathsep.join([f"{TOOLS}/usr/bin", f"{TOOLS}/usr/sbin", "/usr/sbin:/usr/bin", f"{TOOLS}/conda/bin"])
_KERNEL = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
"""A kubelet insists on these. It is shown files that hold them, so the real kernel stays as it is."""


def _hierarchies():
    """Yield the name of each cgroup v1 hierarchy, and this process's folder in it."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, name, own = line.split(":", 2)
        if name:
            yield name, Path("/sys/fs/cgroup", name.removeprefix("name="), own.lstrip("/"))


class Cluster:
    """All its state is in one folder, so the command that runs on it can kill and restart its parts."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.kubeconfig = str(self.folder / "kubeconfig")

    def kubectl(self, *words, given=None, check=True):
        command = ["kubectl", f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", *words]
        return self._on("control", command, input=given and json.dumps(given), check=check).stdout

    def items(self, kind, namespace):
        return json.loads(self.kubectl("get", kind, "-n", namespace, "-o", "json"))["items"]

    def kill(self, name):
        """End a daemon, such as `node2-kubelet`, or a whole machine."""
        pid, began = json.loads((self.folder / f"{name}.pid").read_text())
        with suppress(psutil.NoSuchProcess):
            if (process := psutil.Process(pid)).create_time() == began:
                process.send_signal(signal.SIGKILL)

    def start(self, name, machine=None, command=None):
        """Start a process in a machine's cgroups. Without a command, start it as it was started before."""
        recipe = self.folder / f"{name}.command"
        if command:
            recipe.write_text(json.dumps([machine, list(map(str, command))]))
        machine, command = json.loads(recipe.read_text())

        def join_cgroups():
            for group in self._cgroups(machine):
                (group / "cgroup.procs").write_text("0")

        words = command if name == machine else [*self._enter(machine), *command]
        with open(self.folder / f"{name}.log", "ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            parent = subprocess.Popen(words, env={"PATH": _PATH}, preexec_fn=join_cgroups, **options)
        (child,) = until(psutil.Process(parent.pid).children)  # a new process namespace takes a fork
        self._write(f"{name}.pid", [child.pid, child.create_time()])

    def up(self):
        self._write("cgroups", [str(own) for _, own in _hierarchies()])
        self._control_plane()
        self._image()
        for number, node in enumerate(NODES, 1):
            self._node(node, number)
        until(self._is_ready, 180, 0.5)

    def down(self):
        for machine in (*NODES, "control"):
            with suppress(FileNotFoundError):
                self.kill(machine)
            for group in self._cgroups(machine):
                until(lambda group=group: _remove_tree(group), 60, 0.2)

    def network(self):
        return ["nsenter", f"--target={self._pid('control')}", "--net"]

    def _is_ready(self):
        nodes = self.kubectl(
            "get", "nodes", "-o", "jsonpath={.items[*].metadata.name}{.items[*].spec.taints}", check=False
        )
        return nodes == " ".join(NODES) and self.kubectl("get", "serviceaccount/default", check=False)

    def _machine(self, name, number):
        for group in self._cgroups(name):
            group.mkdir()
            for setting in group.glob("cpuset.[cm][pe][um]s"):
                setting.write_text((group.parent / setting.name).read_text())
        spaces = ["--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--mount-proc"]
        self.start(name, name, ["unshare", *spaces, "env", "--ignore-signal=CHLD", "sleep", "infinity"])
        until(lambda: psutil.Process(self._pid(name)).name() == "sleep")
        self._shell(
            name,
            f"hostname {name}",
            "ip link set lo up",
            f"ip link add br0 address 02:00:00:00:00:0{number} type bridge",
            f"ip address add 10.200.{number}.1/16 dev br0",
            "ip link set br0 up",
        )

    def _control_plane(self):
        token = secrets.token_hex(16)
        (self.folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://{ADDRESS}", "certificate-authority": f"{self.folder}/certs/apiserver.crt"}
        self._write(
            "kubeconfig",
            {
                "current-context": "test",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            },
        )
        self._machine("control", 0)
        self._shell("control", "openssl genrsa -out accounts.key 2048")
        self.start("etcd", "control", ["etcd", "--data-dir=etcd", "--unsafe-no-fsync"])
        # The first address of the services' range is the server's own, so pods reach it without kube-proxy.
        api = f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --secure-port=443
            --bind-address={ADDRESS} --advertise-address={ADDRESS} --service-cluster-ip-range=10.200.0.0/24
            --token-auth-file=tokens --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP
            --service-account-issuer=test --service-account-key-file=accounts.key
            --service-account-signing-key-file=accounts.key --runtime-config=admissionregistration.k8s.io/v1beta1=true
            --feature-gates=SizeBasedListCostEstimate=false,MutatingAdmissionPolicy=true"""
        self.start("apiserver", "control", api.split())
        until(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", 120, 0.3)
        shared = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        controllers = """kube-controller-manager --root-ca-file=certs/apiserver.crt --flex-volume-plugin-dir=flex
            --service-account-private-key-file=accounts.key --node-monitor-grace-period=25s"""
        self.start("controllers", "control", [*controllers.split(), *shared])
        self.start("scheduler", "control", ["kube-scheduler", *shared])

    def _image(self):
        layer = io.BytesIO()
        with tarfile.open(fileobj=layer, mode="w", dereference=True) as root:
            for file in ["/usr/bin/sleep", *re.findall(r"/\S+", subprocess.getoutput("ldd /usr/bin/sleep"))]:
                root.add(file, "usr" + file.removeprefix("/usr"))
            for file in ("/etc/passwd", "/etc/group"):
                root.add(file)
            root.addfile(_entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
            for name in ("bin", "lib", "lib64"):
                root.addfile(_entry(name, type=tarfile.SYMTYPE, linkname=f"usr/{name}"))
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Env": [f"PATH={sys.prefix}/bin:/usr/bin"], "Cmd": ["sleep", "infinity"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
        }
        manifest = [{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": [IMAGE]}]
        files = {"layer.tar": layer.getvalue(), "config.json": json.dumps(config).encode()}
        with tarfile.open(self.folder / "image.tar", "w") as image:
            for name, data in (files | {"manifest.json": json.dumps(manifest).encode()}).items():
                image.addfile(_entry(name, size=len(data)), io.BytesIO(data))
        runtime = json.loads(self._on("control", ["ctr", "oci", "spec"]).stdout)
        del runtime["process"]["rlimits"]
        for path in dict.fromkeys(["/usr", sys.base_prefix, sys.prefix, str((ROOT / ".tools/python").resolve())]):
            runtime["mounts"].append({"source": path, "destination": path, "type": "bind", "options": ["rbind", "ro"]})
        self._write("runtime.json", runtime)

    def _node(self, name, number):
        home = self.folder / name
        for part in ("lib", "log", "cni"):
            (home / part).mkdir(parents=True)
        (home / "hosts").write_text("127.0.0.1 localhost\n")
        self._machine(name, number)
        link = f"ip link add {name} master br0 up type veth peer name eth0 netns {self._pid(name)}"
        subprocess.run([*self.network(), *link.split()], check=True, env={"PATH": _PATH})
        self._shell(
            name,
            "ip link set eth0 master br0 up",
            "mount -n -t tmpfs none /run",
            *(
                f"mount --bind {home}/{a} {b}"
                for a, b in (("lib", "/var/lib"), ("log", "/var/log"), ("hosts", "/etc/hosts"))
            ),
            "umount -R /sys && mount -t sysfs none /sys && mount -t tmpfs none /sys/fs/cgroup",
            *(
                f"mount --mkdir -t cgroup -o {'none,' * ('=' in kind)}{kind} cgroup "
                f"/sys/fs/cgroup/{kind.removeprefix('name=')}"
                for kind, _ in _hierarchies()
            ),
            *(
                f"echo {v} > /run/{n} && mount --bind /run/{n} /proc/sys/{k}"
                for n, (k, v) in enumerate(_KERNEL.items())
            ),
            "mount --make-rshared /",
        )
        addresses = {"subnet": "10.200.0.0/16", "rangeStart": f"10.200.{number}.2", "rangeEnd": f"10.200.{number}.254"}
        bridge = {"type": "bridge", "bridge": "br0", "ipam": {"type": "host-local", "ranges": [[addresses]]}}
        self._write(f"{name}/cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
        (home / "containerd.toml").write_text(f"""
            version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{IMAGE}"
            disable_apparmor = true
            restrict_oom_score_adj = true
            cni.bin_dir = "{TOOLS}/usr/lib/cni"
            cni.conf_dir = "{home}/cni"
            containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
            containerd.runtimes.runc.base_runtime_spec = "{self.folder}/runtime.json"
        """)
        self.start(f"{name}-containerd", name, ["containerd", f"--config={home}/containerd.toml"])
        load = ["ctr", "--namespace=k8s.io", "--connect-timeout=1s", "images", "import", "image.tar"]
        until(lambda: self._on(name, load, check=False).returncode == 0, 60, 0.3)
        self._write(f"{name}/kubelet.json", _kubelet_settings(address := f"10.200.{number}.1"))
        kubelet = ["kubelet", f"--config={home}/kubelet.json", "--kubeconfig=kubeconfig", f"--node-ip={address}"]
        self.start(f"{name}-kubelet", name, kubelet)

    def _cgroups(self, machine):
        """They lie below those of whoever started the cluster, whose limits therefore hold for the pods too."""
        return [Path(own, f"{self.folder.name}-{machine}") for own in json.loads((self.folder / "cgroups").read_text())]

    def _pid(self, name):
        return json.loads((self.folder / f"{name}.pid").read_text())[0]

    def _enter(self, machine):
        return ["nsenter", f"--target={self._pid(machine)}", "--all", "env", f"--chdir={self.folder}"]

    def _on(self, machine, command, check=True, **options):
        done = subprocess.run(
            [*self._enter(machine), *command], env={"PATH": _PATH}, capture_output=True, text=True, **options
        )
        assert not (check and done.returncode), f"{shlex.join(command)}: {done.stderr}"
        return done

    def _shell(self, machine, *lines):
        self._on(machine, ["sh", "-ec", "\n".join(lines)])

    def _write(self, name, content):
        (self.folder / name).write_text(json.dumps(content))


def _kubelet_settings(address):
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": address,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "protectKernelDefaults": True,
        "oomScoreAdj": int(Path("/proc/self/oom_score_adj").read_text()),
        "maxOpenFiles": psutil.Process().rlimit(psutil.RLIMIT_NOFILE)[1],
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/flex",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi", "nodefs.available": "100Mi"},
    }


def _entry(name, **fields):
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry


def _remove_tree(group):
    with suppress(OSError):  # its last process is still on its way out
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)
    return not group.exists()


def main():
    if not (os.geteuid() == 0 and Path("/sys/fs/cgroup/memory").is_dir() and (TOOLS / "conda/bin/kubelet").exists()):
        print("Kubernetes needs root, cgroup v1 and scripts/install-tools.", file=sys.stderr)
        sys.exit(1 if os.environ.get("CI") else 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="kubernetes-") as folder:
        cluster = Cluster(folder)
        try:
            cluster.up()
            variables = {"TEST_CLUSTER": folder, "KUBECONFIG": cluster.kubeconfig, "no_proxy": ADDRESS}
            sys.exit(subprocess.call([*cluster.network(), *sys.argv[1:]], env=os.environ | variables))
        finally:
            cluster.down()


if __name__ == "__main__":
    main()
