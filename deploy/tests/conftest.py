import json
import os

import images
import pytest
from shell import DEPLOY, run


def pytest_addoption(parser):
    parser.addoption("--from-source", action="store_true", help="compile cil in the Dockerfile")
    parser.addoption("--kubelet", action="store_true", help="run the chart's pods")


@pytest.fixture(scope="session")
def prometheus_image():
    images.make_base()
    images.make_prometheus()
    return images.PROMETHEUS


@pytest.fixture(scope="session")
def promtool(prometheus_image):
    """Runs in deploy/tests."""

    def promtool(*arguments, mounts=(), **options):
        volumes = [f"--volume={mount}:ro" for mount in (f"{DEPLOY}:/deploy", *mounts)]
        docker = ["docker", "run", "--rm", "--interactive", "--network=none", f"--user={os.getuid()}", *volumes]
        return run(*docker, "-w", "/deploy/tests", "--entrypoint=promtool", prometheus_image, *arguments, **options)

    return promtool


@pytest.fixture(scope="session")
def compose_files(request, prometheus_image, tmp_path_factory):
    """The compose file, and an override that needs no registry. Builds the images cil-test-ROLE."""
    build = {"args": images.build_arguments(request.config.getoption("--from-source")), "network": "host"}
    services = {name: {"image": f"cil-test-{name}", "build": build} for name in ("token", "replay", "learner", "actor")}
    services |= {"prometheus": {"image": prometheus_image}, "grafana": {"profiles": ["left-out"]}}
    override = tmp_path_factory.mktemp("compose") / "override.json"
    override.write_text(json.dumps({"services": services}))
    files = [f"--file={DEPLOY / 'compose.yaml'}", f"--file={override}", f"--env-file={os.devnull}"]
    run("docker", "compose", *files, "build", timeout=5400)
    yield files
    run("docker", "rmi", *(service["image"] for service in services.values() if "build" in service))
