"""The chart's pods, run for real. Only with --kubelet."""

import base64
import csv
import re

import pytest
from node import running_node
from shell import BINARIES, DEPLOY, ROOT, attempt, evaluate, wait_for

CHART = DEPLOY / "chart"
# So that all pods fit on two cores.
SMALL = [f"--set={role}.resources.requests.cpu=50m" for role in ("learner", "replay", "actors")]


@pytest.fixture(scope="module")
def node(request, tmp_path_factory):
    if not request.config.getoption("--kubelet"):
        pytest.skip("needs --kubelet")
    request.getfixturevalue("compose_files")
    with running_node(tmp_path_factory.mktemp("node")) as node:
        node.load({f"cil-test-{role}": f"cil-{role}" for role in ("learner", "actor", "replay")})
        node.add_volumes(8)
        yield node


class Release:
    def __init__(self, node, name, *arguments):
        self.node, self.name = node, name
        node.helm("install", name, CHART, *SMALL, *arguments)

    def upgrade(self, *arguments):
        self.node.helm("upgrade", self.name, CHART, "--reuse-values", *arguments)

    def items(self, kind, role):
        selector = f"--selector=app.kubernetes.io/instance={self.name},app.kubernetes.io/component={role}"
        return self.node.items(kind, selector)

    def log(self):
        (job,) = self.items("jobs", "learner")
        return self.node.kubectl("logs", f"job/{job['metadata']['name']}", how=attempt).stdout

    def ending(self):
        def conditions():
            (job,) = self.items("jobs", "learner")
            return [each for each in job["status"].get("conditions", []) if each["type"] in ("Complete", "Failed")]

        return wait_for("the Job's end", conditions, seconds=600)[0]

    def cil(self, *arguments):
        """Calls the learner from the node, through its Service."""
        (service,) = self.items("services", "learner")
        token = base64.b64decode(self.node.kubectl("get", "secret", f"cil-{self.name}", "-ojsonpath={.data.token}"))
        authority = self.node.kubectl("get", "secret", f"cil-{self.name}-tls", r"-ojsonpath={.data.ca\.crt}")
        arguments += ("--tls-ca", self.node.write(f"{self.name}-ca.crt", base64.b64decode(authority).decode()))
        # The certificate names the Service, so the call gets a hosts file of its own that resolves that name.
        name = service["metadata"]["name"]
        hosts = self.node.write(f"{self.name}-hosts", f"{service['spec']['clusterIP']} {name}\n")
        with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts]
        command = [*with_hosts, BINARIES / "cil", *arguments, f"https://{name}:7070"]
        return self.node.inside(*command, env={"CIL_TOKEN": token.decode()}, how=attempt)

    def step(self):
        found = re.search(r"step ([\d,]+) of", self.cil("status").stdout)
        return int(found[1].replace(",", "")) if found else 0


def test_lava_river_is_upgraded_in_mid_run_completes_and_is_fetched(node, tmp_path):
    release = Release(node, "lava", "--set=replay.shards=2", "--set=actors.resources.limits.cpu=100m")
    step = wait_for("training", release.step, seconds=300)
    release.upgrade("--set=set={steps=900000}", "--set=actors.resources.limits.cpu=1", "--set=actors.replicas=3")
    assert release.ending()["type"] == "Complete"
    logs = node.kubectl("logs", "--tail=-1", "--selector=app.kubernetes.io/component=learner")
    assert int(re.search(r"resuming .* at step (\d+)", logs)[1]) >= step
    assert "trained 901120 steps" in logs

    actors = [pod["status"]["containerStatuses"][0] for pod in release.items("pods", "actor")]
    assert [(actor["restartCount"], actor["ready"]) for actor in actors] == [(0, True)] * 3

    release.upgrade("--set=learner.stay=true")
    policy = tmp_path / "policy.safetensors"
    wait_for("the policy", lambda: release.cil("pull", "-o", policy).returncode == 0)
    result = evaluate(policy)
    print(f"upgraded at step {step}; the policy: {result}")
    assert result["success_rate"] >= 0.9
    node.helm("uninstall", release.name)


def test_an_environment_and_a_run_file_come_from_the_values(node, tmp_path):
    (tmp_path / "mine.toml").write_text('steps = 1\n[env]\nname = "gym:my_env:MyEnv"\ncount = 2\ngroups = 2\n')
    files = [rf"files.my_env\.py={ROOT}/examples/my_env.py", rf"files.mine\.toml={tmp_path}/mine.toml"]
    release = Release(node, "mine", "--set=run=mine.toml", *(f"--set-file={each}" for each in files))
    assert release.ending()["type"] == "Complete", release.log()
    node.helm("uninstall", release.name)


def test_a_study_is_shared_among_pods_and_its_results_are_copied(node, tmp_path):
    release = Release(node, "study", "--set=run=smoke,study.parts=2,study.reader=true")
    wait_for("the study", lambda: release.items("jobs", "study")[0]["status"].get("succeeded") == 2, seconds=600)
    node.kubectl("cp", "cil-study-reader-0:/data/smoke/results.csv", tmp_path / "results.csv")
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert len(rows) == 40 and {row["status"] for row in rows} == {"finished"}
    node.helm("uninstall", release.name)


def test_a_bad_config_fails_the_job_at_once_and_is_shown_as_written(node):
    release = Release(node, "bad", '--set-json=set=["env.name=$(CIL_LOG)$$"]', "--set=actors.replicas=0")
    assert release.ending()["reason"] == "PodFailurePolicy"
    assert "$(cil_log)$$" in release.log().lower()
    node.helm("uninstall", release.name)
