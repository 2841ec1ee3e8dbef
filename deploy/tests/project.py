"""The compose file, running under a name and on ports of its own."""

import json
import secrets
import urllib.parse

from shell import attempt, free_ports, get, run, wait_for

PORT_VARIABLES = ("CIL_PAGE_PORT", "CIL_GRPC_PORT", "CIL_PROMETHEUS_PORT")


class Project:
    def __init__(self, files, **variables):
        ports = [str(port) for port in free_ports(len(PORT_VARIABLES))]
        self.page, self.grpc, self.prometheus = (f"http://127.0.0.1:{port}" for port in ports)
        self.variables = dict(zip(PORT_VARIABLES, ports, strict=True)) | variables
        self.command = ["docker", "compose", f"--project-name=cil-test-{secrets.token_hex(3)}", *files]

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self.compose("logs", "--tail=40", how=attempt).stdout)
        self.compose("down", "--volumes", "--timeout=1")

    def compose(self, *arguments, how=run, **options):
        return how(*self.command, *arguments, env=self.variables, **options)

    def up(self, *arguments):
        self.compose("up", "--detach", "--no-build", *arguments)
        self.token = self.inside("replay", "cat", "/secrets/token").strip()

    def inside(self, service, *command):
        return self.compose("exec", "-T", service, *command)

    def containers(self, *services):
        return json.loads(run("docker", "inspect", *self.compose("ps", "--all", "--quiet", *services).split()))

    def status(self):
        return json.loads(get(f"{self.page}/status", self.token))

    def metric(self, name):
        """The learner's own present value."""
        lines = get(f"{self.page}/metrics").decode().splitlines()
        return next((float(line.split()[1]) for line in lines if line.startswith(f"{name} ")), 0)

    def query(self, expression):
        """The values that Prometheus has now."""
        answer = json.loads(get(f"{self.prometheus}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"))
        return [float(series["value"][1]) for series in answer["data"]["result"]]

    def wait_until_complete(self):
        wait_for("the end of the run", lambda: self.status()["complete"], seconds=600)
