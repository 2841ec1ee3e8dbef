"""The images and the compose file, on a real Docker engine with a real Prometheus."""

import json
import re
import shutil
import time
import urllib.error
from collections import Counter

import dashboard
import pytest
from project import Project
from shell import BINARIES, DEPLOY, ROOT, evaluate, get, run, wait_for

ROLES = ("learner", "replay", "actor")


def resumed_at(project):
    return [int(step) for step in re.findall(r"resuming .* at step (\d+)", project.compose("logs", "learner"))]


def thread_names(project, role):
    listing = project.inside(role, "bash", "-c", "cat /proc/$(xargs </proc/1/task/1/children)/task/*/comm")
    return Counter(listing.split())


def check_metrics(project, promtool):
    for role in ROLES:
        text = project.inside("prometheus", "wget", "-q", "-O-", f"http://{role}:9100/metrics")
        assert "cil_" in text
        promtool("check", "metrics", input=text)


def check_confinement(project):
    containers = project.containers()
    for container in containers:
        assert container["Config"]["User"] in ("10001:10001", "nobody")
        assert container["HostConfig"]["ReadonlyRootfs"]
        published = [each for bound in container["NetworkSettings"]["Ports"].values() for each in bound or []]
        assert all(each["HostIp"] == "127.0.0.1" for each in published)
    assert re.fullmatch("[0-9a-f]{48}", project.token)
    assert project.token not in json.dumps(containers) + project.compose("logs")
    for path in ("/", "/status", "/snapshots/latest"):
        with pytest.raises(urllib.error.HTTPError, match="401"):
            get(project.page + path)


def test_lava_river_trains_through_scaling_a_kill_and_a_restart(compose_files, promtool, tmp_path):
    # Slow actors make the run outlast the steps below on any machine.
    with Project(compose_files, CIL_ACTOR_CPUS="0.05") as project:

        def steps():
            return project.metric("cil_env_steps")

        project.up()
        wait_for("training with one actor", lambda: steps() > 0 and project.metric("cil_actors") == 1)
        project.up("--no-recreate", "--scale=actor=3", "--wait")
        wait_for("three actors", lambda: project.metric("cil_actors") == 3)
        wait_for("each to work", lambda: len(project.query('cil_actor_steps_total{role="actor"} > 0')) == 3)
        assert [project.query(f'sum(up{{role="{role}"}})') for role in ROLES] == [[1], [1], [3]]
        check_confinement(project)
        if int(project.inside("learner", "nproc")) > 1:
            assert "cil-learner-1" in thread_names(project, "learner"), "without a limit it uses every core"
        check_metrics(project, promtool)

        # Docker takes `docker kill` for a wish that the container stay down, so this kills the child of its init.
        assert not project.status()["complete"]
        project.compose("exec", "-T", "learner", "bash", "-c", "kill -9 $(cat /proc/1/task/1/children) || true")
        wait_for("the learner's restart", lambda: project.containers("learner")[0]["RestartCount"] == 1)
        wait_for("the actors' return", lambda: project.metric("cil_actors") == 3)
        restarted_at = steps()
        wait_for("more training", lambda: steps() > restarted_at + 10_000)

        token, stopped_at = project.token, steps()
        project.compose("down")
        project.variables["CIL_ACTOR_CPUS"] = "1"
        project.up("--scale=actor=3")
        assert project.token == token
        (step,) = wait_for("the resume", lambda: resumed_at(project))
        assert stopped_at <= step < wait_for("the plan", lambda: project.metric("cil_steps_planned"))
        project.wait_until_complete()

        pulled, downloaded = tmp_path / "pulled.safetensors", tmp_path / "downloaded.safetensors"
        run(BINARIES / "cil", "pull", project.grpc, "--version=latest", "-o", pulled, env={"CIL_TOKEN": token})
        downloaded.write_bytes(get(f"{project.page}/snapshots/latest", token))
        result = evaluate(pulled)
        assert evaluate(downloaded) == result
        print(f"resumed at step {step}; the policy: {result}")
        assert result["success_rate"] >= 0.9

        dashboard.wait_for_data(project, "PPO")
        # The rule looks at every 30th second, and the whole run may fit between two of them.
        wait_for("the rule to record the end", lambda: project.query("job:cil_run_complete:last") == [1])
        assert not project.query('count_over_time(ALERTS{alertstate="firing"}[1h])')
        logs = project.compose("logs", "actor")
        time.sleep(3)
        assert sorted(project.compose("logs", "actor").splitlines()) == sorted(logs.splitlines())
        for container in project.containers(*ROLES):
            assert (container["RestartCount"], container["State"]["Health"]["Status"]) == (0, "healthy")

        project.compose("down")
        project.up("--wait")
        project.wait_until_complete()
        project.compose("cp", "learner:/data/lava-river", tmp_path)
        assert evaluate(tmp_path / "lava-river") == result


def test_sac_from_a_file_with_one_cpu_for_each_role(compose_files, promtool, tmp_path):
    name = "a $(run) <b>.toml"
    (tmp_path / name).write_text('steps = 1e7\n[env]\nname = "reach"\n[learner]\nsnapshots = 1000\n')
    tmp_path.chmod(0o755)
    limits = tmp_path / "limits.json"
    limits.write_text(json.dumps({"services": {role: {"cpus": 1} for role in ROLES}}))
    variables = {"CIL_RUN": name, "CIL_FILES": str(tmp_path), "CIL_LOG_FORMAT": "json"}
    with Project([*compose_files, f"--file={limits}"], **variables) as project:
        project.up()
        dashboard.wait_for_data(project, "SAC")
        check_metrics(project, promtool)
        assert project.inside("learner", "ls", "/data") == f"{name}\n"
        for line in project.compose("logs", "--no-log-prefix", *ROLES).splitlines():
            json.loads(line)

        for role, pools in {"learner": {"cil-learner-0"}, "replay": set(), "actor": {"cil-actor-0"}}.items():
            threads = thread_names(project, role)
            assert pools | {"cil-io"} <= threads.keys()
            assert not [name for name in threads if re.search(r"-[1-9]\d*$", name)], threads
            # A pool of libtorch's would repeat its parent's name. The learner's progress bar repeats the main thread's.
            assert threads - Counter(threads.keys()) <= Counter({"cil": role == "learner"}), threads


@pytest.mark.parametrize("env", ["procgen:coinrun", "dmc:cartpole-balance", "gym:my_env:MyEnv"])
def test_the_image_plays_an_environment(compose_files, env, tmp_path):
    shutil.copy(ROOT / "examples/my_env.py", tmp_path)
    tmp_path.chmod(0o755)
    settings = ["steps=8", "env.count=1", "env.groups=1", "algo.unroll=8", "algo.minibatches=1", "algo.epochs=1"]
    preset = "procgen-ppo" if env.startswith("procgen") else "gym-ppo"
    with Project(compose_files, CIL_FILES=str(tmp_path)) as project:
        train = ["train", preset, "--out=/tmp/run", *(f"--set={each}" for each in (f"env.name={env}", *settings))]
        assert "trained 8 steps" in project.compose("run", "--rm", "--no-deps", "-T", "actor", *train)


def test_the_replay_image_has_no_libtorch(compose_files):
    def size(image):
        return int(run("docker", "image", "inspect", "--format={{.Size}}", image))

    assert size("cil-test-replay") - size("cil-test-base") < 50e6


def test_the_stock_files_publish_on_loopback_and_reserve_a_gpu():
    files = [f"--file={DEPLOY / name}" for name in ("compose.yaml", "compose.gpu.yaml")]
    services = json.loads(run("docker", "compose", *files, "config", "--format=json"))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert services["learner"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    for service in services.values():
        for volume in service["volumes"]:
            assert volume["type"] != "bind" or (ROOT / volume["source"]).exists()
