"""A whole cluster of one node, in network, mount and process namespaces of its own. Needs root."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import images
from control_plane import SERVICE_NETWORK, ControlPlane
from shell import attempt, run, wait_for

NAME = "node"
POD_NETWORK, ADDRESS = "10.244.0.0/24", "10.244.0.1"
PAUSE = "cil-test-pause"
CGROUP = f"cil-test-{os.getpid()}"
# The kubelet would set these for the whole machine, so it is shown files that have its values already.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}


def make_cgroups(cleanup):
    root = Path("/sys/fs/cgroup")
    unified = (root / "cgroup.controllers").exists()
    for hierarchy in [root] if unified else [each for each in root.iterdir() if not each.is_symlink()]:
        (hierarchy / CGROUP).mkdir()
        cleanup.callback(remove_cgroup, hierarchy / CGROUP)


def remove_cgroup(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        wait_for(f"{folder} to empty", lambda folder=folder: os.rmdir(folder) is None, seconds=30)


def make_namespaces(cleanup):
    """The words that run a command in them. Everything in them ends with their first process."""
    unshare = ["unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child"]
    holder = subprocess.Popen([*unshare, "bash", "-c", "echo; sleep 3600 & wait"], stdout=subprocess.PIPE)
    cleanup.callback(holder.communicate)
    cleanup.callback(holder.kill)
    holder.stdout.readline()
    first = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()
    return ["nsenter", f"--target={first}", "--net", "--mount", "--pid", "--uts"]


class Node(ControlPlane):
    def inside(self, *command, how=run, **options):
        return how(*self.enter, *command, **options)

    def start(self):
        self.isolate()
        super().start()
        kubeconfig = f"--kubeconfig={self.kubeconfig}"
        self.start_controller("kube-controller-manager")
        self.start_controller("kube-scheduler")
        self.start_containerd()
        self.start_kubelet()
        unchanged = ["max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait"]
        self.spawn("kube-proxy", kubeconfig, "--masquerade-all", *(f"--conntrack-{each}=0" for each in unchanged))
        zone = f"cluster.local {{\nbind {ADDRESS}\nkubernetes {{\nkubeconfig {self.kubeconfig}\n}}\n}}\n"
        self.spawn("coredns", f"-conf={self.write('Corefile', zone)}")
        wait_for("the node", lambda: self.items("nodes"))
        self.kubectl("wait", "--for=condition=Ready", "--timeout=120s", f"node/{NAME}")

    def isolate(self):
        self.inside("hostname", NAME)
        for folder in ("/run", "/var/lib", "/var/log", "/opt"):
            self.inside("mount", "--types=tmpfs", "tmpfs", folder)
        for name, value in SYSCTLS.items():
            self.inside("mount", "--bind", self.write(name.replace("/", "."), f"{value}\n"), f"/proc/sys/{name}")
        self.inside("mount", "--make-rshared", "/")
        network = f"""
            link set lo up
            link add cni0 type bridge
            address add {ADDRESS}/24 dev cni0
            link set cni0 up
            route add {SERVICE_NETWORK} dev cni0
        """
        self.inside("ip", "-batch", "-", input=network)

    def start_containerd(self):
        (self.folder / "cni").mkdir()
        addresses = {"type": "host-local", "subnet": POD_NETWORK}
        bridge = {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "ipam": addresses}
        self.write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
        config = f"""
            version = 2
            root = "{self.folder}/containerd"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}:latest"
            restrict_oom_score_adj = true
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{self.folder}/cni" }}
        """
        self.spawn("containerd", f"--config={self.write('containerd.toml', config)}")
        wait_for("containerd", lambda: self.inside("ctr", "version", how=attempt).returncode == 0)

    def start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": ADDRESS,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupRoot": f"/{CGROUP}",
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "evictionHard": {"memory.available": "1Mi"},
            "failSwapOn": False,
            "imageGCHighThresholdPercent": 100,
            "oomScoreAdj": 0,
            "resolvConf": "",
        }
        files = [f"--config={self.write('kubelet.json', config)}", f"--kubeconfig={self.kubeconfig}"]
        self.spawn("kubelet", *files, f"--node-ip={ADDRESS}")

    def load(self, names):
        """Copies Docker's images, given as {its name: the name here}."""
        with tempfile.TemporaryDirectory() as nothing:
            images.build(PAUSE, f'FROM {images.BASE}\nENTRYPOINT ["sleep", "infinity"]', nothing)
        archive, ctr = self.folder / "images.tar", ["ctr", "--namespace=k8s.io", "images"]
        run("docker", "save", "--output", archive, PAUSE, *names, timeout=1800)
        self.inside(*ctr, "import", archive, timeout=1800)
        archive.unlink()
        for pair in names.items():
            self.inside(*ctr, "tag", *(f"docker.io/library/{name}:latest" for name in pair))

    def add_volumes(self, count):
        here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}]}
        for name in (f"volume-{index}" for index in range(count)):
            (self.folder / name).mkdir()
            spec = {
                "capacity": {"storage": "10Gi"},
                "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
                "local": {"path": str(self.folder / name)},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
            }
            self.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})


@contextmanager
def running_node(folder):
    with ExitStack() as cleanup:
        cleanup.callback(run, "rm", "-rf", folder / "containerd")
        make_cgroups(cleanup)
        node = cleanup.enter_context(Node(folder, make_namespaces(cleanup)))
        node.start()
        yield node
