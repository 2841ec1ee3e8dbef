"""Kubernetes's own autoscaler, fed by a stand-in for the metrics adapter."""

import json
import ssl
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from control_plane import ControlPlane
from shell import DEPLOY, wait_for

GROUP, VERSION = "external.metrics.k8s.io", "v1beta1"
API = f"/apis/{GROUP}/{VERSION}"


class Adapter(BaseHTTPRequestHandler):
    """Says that the learner of the release `lava` wants five actors."""

    def do_GET(self):
        wanted = {"metricName": "cil_actors_wanted", "value": "5"}
        answers = {
            API: {"kind": "APIResourceList", "resources": []},
            f"{API}/namespaces/runs/cil_actors_wanted?labelSelector=release=lava": {
                "kind": "ExternalMetricValueList",
                "apiVersion": f"{GROUP}/{VERSION}",
                "items": [wanted],
            },
        }
        answer = answers.get(urllib.parse.unquote(self.path))
        self.send_response(200 if answer else 404)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


def serve_adapter(cluster):
    server = cluster.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Adapter))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.folder / "apiserver.crt", cluster.folder / "apiserver.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever).start()
    cluster.callback(server.shutdown)

    cluster.kubectl("create", "service", "externalname", "adapter", "--external-name=localhost")
    service = {"namespace": "runs", "name": "adapter", "port": server.server_port}
    spec = {"group": GROUP, "version": VERSION, "service": service, "insecureSkipTLSVerify": True}
    cluster.create(
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": f"{VERSION}.{GROUP}"},
            "spec": spec | {"groupPriorityMinimum": 1, "versionPriority": 1},
        }
    )


def test_actors_scale_to_what_the_learner_wants_and_an_upgrade_leaves_them(tmp_path):
    with ControlPlane(tmp_path) as cluster:
        cluster.start()
        install = ["upgrade", "--install", "lava", DEPLOY / "chart", "--set=actors.autoscaling.enabled=true"]
        cluster.helm(*install)
        serve_adapter(cluster)
        cluster.start_controller("kube-controller-manager", "--horizontal-pod-autoscaler-sync-period=1s")

        def actors():
            return len(cluster.items("pods", "--selector=app.kubernetes.io/component=actor"))

        wait_for("five actors", lambda: actors() == 5, seconds=60)
        cluster.helm(*install, "--set=set={steps=2e6}")
        assert cluster.items("deployments")[0]["spec"]["replicas"] == 5
