"""The chart, against a real API server whose namespace enforces the restricted Pod Security level."""

import base64
import json
import subprocess
from urllib.parse import urlparse

import pytest
from control_plane import ControlPlane
from shell import BINARIES, DEPLOY, attempt, run

CHART = DEPLOY / "chart"
MONITORING = {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "prometheus"}}
FORMS = {
    "cpu": {},
    "gpu": {"learner": {"gpus": 1, "runtimeClassName": "nvidia", "nodeSelector": {"pool": "h100"}}},
    "sharded": {"run": "dmc-sac", "replay": {"shards": 3}},
    "autoscaled": {"actors": {"autoscaling": {"enabled": True}}, "monitoring": MONITORING},
    "study": {"run": "paper-procgen", "study": {"parts": 8, "parallelism": 2, "reader": True}, "learner": {"gpus": 1}},
    "private": {"existingSecret": "mine", "images": {"registry": "registry.test/me/", "pullSecrets": ["login"]}},
}


def operator_definition(kind):
    """Lets the server take one of the Prometheus Operator's kinds, without checking its fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start()
        for kind in ("PodMonitor", "PrometheusRule"):
            cluster.create(operator_definition(kind))
        cluster.kubectl("wait", "--for=condition=Established", "--all", "customresourcedefinitions")
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        cluster.create(runtime | {"metadata": {"name": "nvidia"}})
        yield cluster


def admit(cluster, values, release="trial"):
    """The chart's objects by kind, as the server would store them."""
    manifest = cluster.helm("template", release, CHART, "--values=-", input=json.dumps(values))
    stored = cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", "-ojson", input=manifest)
    return {item["kind"]: item for item in json.loads(stored)["items"]}


def pod(workload):
    template = workload["spec"]["template"]
    claims = workload["spec"].get("volumeClaimTemplates", [])
    volumes = [{"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "any"}} for claim in claims]
    spec = template["spec"] | {"volumes": template["spec"]["volumes"] + volumes}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}


def container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("form", FORMS)
def test_a_form_passes_lint_and_its_pods_are_admitted(cluster, form):
    run("helm", "lint", "--strict", CHART, "--values", cluster.write("values.json", FORMS[form]))
    objects = admit(cluster, FORMS[form])
    for kind in ("Job", "StatefulSet") if form == "study" else ("Job", "StatefulSet", "Deployment"):
        cluster.create(pod(objects[kind]), "--dry-run=server")


def test_the_server_refuses_a_pod_that_is_not_restricted(cluster):
    unconfined = pod(admit(cluster, {})["Job"])
    del unconfined["spec"]["securityContext"]
    assert 'violates PodSecurity "restricted' in cluster.create(unconfined, "--dry-run=server", how=attempt).stderr


def test_the_gpu_goes_to_the_learner_alone(cluster):
    objects = admit(cluster, FORMS["gpu"])
    assert container(objects["Job"])["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert "--device=cuda" in container(objects["Job"])["args"]
    assert "nvidia" not in json.dumps([objects["Deployment"], objects["StatefulSet"]])


def test_a_study_is_an_indexed_job_on_a_shared_volume(cluster):
    objects = admit(cluster, FORMS["study"])
    job = objects["Job"]["spec"]
    assert (job["completionMode"], job["completions"], job["parallelism"]) == ("Indexed", 8, 2)
    assert container(objects["Job"])["args"][:3] == ["study", "--part=$(PART)", "--parts=8"]
    assert objects["PersistentVolumeClaim"]["spec"]["accessModes"] == ["ReadWriteMany"]
    assert "nvidia" not in json.dumps(objects["StatefulSet"]) and "Deployment" not in objects


def test_the_learner_names_every_shard(cluster):
    objects = admit(cluster, FORMS["sharded"])
    replay = objects["StatefulSet"]
    name, service = replay["metadata"]["name"], replay["spec"]["serviceName"]
    namespace = replay["metadata"]["namespace"]
    named = [word for word in container(objects["Job"])["args"] if word.startswith("--replay")]
    assert named == [f"--replay=https://{name}-{shard}.{service}.{namespace}.svc:7071" for shard in range(3)]
    assert replay["spec"]["replicas"] == 3


def test_a_learner_that_stays_is_replaced_after_any_exit(cluster):
    manifest = cluster.helm("template", "trial", CHART, "--set=learner.stay=true", "--show-only=templates/learner.yaml")
    stored = cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f-", "-ojson", input=manifest)
    (learner,) = (item for item in json.loads(stored)["items"] if item["kind"] in ("Deployment", "Job"))
    assert learner["kind"] == "Deployment"
    assert "--stay" in container(learner)["args"]
    cluster.create(pod(learner), "--dry-run=server")


def test_plaintext_is_an_explicit_choice(cluster):
    for values, flag in [({}, "--tls-cert=/tls/tls.crt"), ({"tls": {"insecure": True}}, "--insecure")]:
        objects = admit(cluster, values)
        for kind in ("Job", "StatefulSet", "Deployment"):
            role = container(objects[kind])
            assert flag in role["args"]
            assert role["readinessProbe"]["httpGet"]["scheme"] == ("HTTP" if values else "HTTPS")
            assert ("http://" in " ".join(role["args"])) == (bool(values) and kind != "StatefulSet")


def test_the_generated_certificate_serves_the_roles_and_covers_their_names(cluster, tmp_path):
    objects = admit(cluster, FORMS["sharded"])
    for name, contents in objects["Secret"]["data"].items():
        (tmp_path / name).write_bytes(base64.b64decode(contents))
    authority, certificate, key = (tmp_path / name for name in ("ca.crt", "tls.crt", "tls.key"))
    arguments = container(objects["Job"])["args"] + container(objects["Deployment"])["args"]
    for url in (argument.partition("=")[2] for argument in arguments if "https://" in argument):
        run("openssl", "verify", "-CAfile", authority, "-verify_hostname", urlparse(url).hostname, certificate)
    command = [BINARIES / "cil", "replay", "--listen=0", "--tls-cert", certificate, "--tls-key", key]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as replay:
        try:
            url = replay.stderr.readline().split()[-1]
            report = run(BINARIES / "cil", "doctor", "--replay", url, "--tls-ca", authority)
            assert f"{url} is serving" in report
        finally:
            replay.kill()


def test_the_autoscaler_and_the_alerts_watch_their_own_release(cluster):
    objects = admit(cluster, FORMS["autoscaled"])
    relabelings = objects["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["relabelings"]
    labels = {rule["targetLabel"]: rule.get("replacement") for rule in relabelings}
    scaler = objects["HorizontalPodAutoscaler"]["spec"]
    assert scaler["scaleTargetRef"]["name"] == objects["Deployment"]["metadata"]["name"]
    assert scaler["metrics"][0]["external"]["metric"]["selector"]["matchLabels"] == {"release": labels["release"]}
    for rule in objects["PrometheusRule"]["spec"]["groups"][0]["rules"]:
        assert rule["expr"].count("{") == rule["expr"].count(f'{{job="{labels["job"]}"') > 0
    assert objects["ConfigMap"]["data"]["cil.json"] == (CHART / "monitoring/dashboard.json").read_text()


@pytest.mark.parametrize("release", ["1234", "seed.3", "a" * 53])
def test_any_release_name_works(cluster, release):
    objects = admit(cluster, FORMS["autoscaled"], release)
    # The controller adds 11 characters for a label.
    assert len(objects["StatefulSet"]["metadata"]["name"]) <= 52


def test_text_stays_text(cluster):
    text = "env.kwargs.note='\"; $(CIL_LOG) `id` {{ .Release }} <b>: #\n- é'"
    files = {"my_env.py": f"  # {text}\r\n\tpass\n---\n"}
    objects = admit(cluster, {"run": "--help", "set": [text], "files": files})
    learner = container(objects["Job"])
    assert learner["args"][-3:] == ["--set=" + text.replace("$", "$$"), "--", "--help"]
    assert "command" not in learner
    assert objects["ConfigMap"]["data"] == files


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("actors.replica=3", "replica"),
        ("replay.shards=0", "shards"),
        ("learner.gpus=2", "gpus"),
        ("folder=../secrets", "folder"),
        ("run=", "run"),
        ("set={steps}", "set"),
        ("actors.autoscaling.enabled=true,actors.autoscaling.minReplicas=20", "above maxReplicas"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, complaint):
    result = attempt("helm", "template", CHART, "--set", setting)
    assert result.returncode != 0 and complaint in result.stderr


def test_an_upgrade_keeps_the_token_and_an_uninstall_keeps_the_run(cluster):
    def state():
        selector = "--selector=app.kubernetes.io/instance=life"
        secrets, (job,), (claim,) = (cluster.items(kind, selector) for kind in ("secrets", "jobs", "pvc"))
        return [secret["data"] for secret in secrets], job, claim["metadata"]["uid"]

    cluster.helm("install", "life", CHART)
    token, job, claim = state()
    cluster.helm("upgrade", "life", CHART, "--set=actors.replicas=5")
    assert state() == (token, job, claim)

    cluster.helm("upgrade", "life", CHART, "--set=set={steps=2e6}")
    same_token, raised, same_claim = state()
    assert (same_token, same_claim) == (token, claim)
    assert "--set=steps=2e6" in container(raised)["args"]

    cluster.helm("uninstall", "life")
    assert not cluster.items("jobs")
    cluster.helm("install", "life", CHART)
    new_token, _, same_claim = state()
    assert same_claim == claim and all(new != old for new, old in zip(new_token, token, strict=True))
