"""A real etcd and kube-apiserver, on loopback."""

import json
import secrets
import subprocess
from contextlib import ExitStack

from shell import attempt, free_ports, run, wait_for

SERVICE_NETWORK = "10.96.0.0/24"


class ControlPlane(ExitStack):
    """Keeps its files and logs in `folder`. Every command starts with the words of `enter`."""

    def __init__(self, folder, enter=()):
        super().__init__()
        self.folder, self.enter = folder, list(enter)
        self.kubeconfig = folder / "kubeconfig"

    def spawn(self, program, *arguments):
        with open(self.folder / f"{program}.log", "w") as log:
            command = [str(word) for word in (*self.enter, program, *arguments)]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)

    def write(self, name, content):
        path = self.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def start(self):
        etcd, peer, port = free_ports(3)
        etcd_url, key, token = f"http://127.0.0.1:{etcd}", self.folder / "accounts.key", secrets.token_hex(16)
        self.spawn(
            "etcd",
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
        )
        run("openssl", "genrsa", "-out", key, "2048")
        self.spawn(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={self.write('tokens.csv', f'{token},admin,admin,system:masters')}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=cil-test",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            "--endpoint-reconciler-type=none",
            "--kubelet-preferred-address-types=InternalIP",
        )
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{self.folder}/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": "runs"}}],
            "current-context": "test",
        }
        self.write(self.kubeconfig.name, config).chmod(0o600)
        wait_for("the API server", lambda: self.kubectl("get", "--raw=/readyz", how=attempt).returncode == 0)
        self.kubectl("create", "namespace", "runs")
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
        self.kubectl("label", "namespace", "runs", *levels)
        self.kubectl("create", "serviceaccount", "default")

    def start_controller(self, program, *arguments):
        self.spawn(program, f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0", *arguments)

    def kubectl(self, *arguments, how=run, **options):
        settings = [f"--kubeconfig={self.kubeconfig}", f"--cache-dir={self.folder}/cache", "--warnings-as-errors"]
        return how(*self.enter, "kubectl", *settings, *arguments, **options)

    def helm(self, *arguments, **options):
        return run(*self.enter, "helm", f"--kubeconfig={self.kubeconfig}", *arguments, **options)

    def create(self, item, *arguments, **options):
        return self.kubectl("create", "--filename=-", *arguments, input=json.dumps(item), **options)

    def items(self, kind, *arguments):
        return json.loads(self.kubectl("get", kind, "--output=json", *arguments))["items"]
