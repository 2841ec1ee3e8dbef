import json
import shutil
import subprocess
import sys

import grpc
import pytest
from conftest import EXAMPLES
from my_env import MyEnv

import cil_rl
from lava import cil
from parity import PROTO, generated_client


def run(folder, example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture
def first_action(trained):
    image, _ = MyEnv().reset(seed=0)
    return f"action: {cil_rl.Policy.load(trained('mine')).act(image[None, None], greedy=True)[0]}\n"


def test_play(trained, tmp_path):
    # Random moves earn about 8.
    assert float(run(tmp_path, "play.py", trained("mine")).split()[-1]) > 30


def test_the_policy_of_the_tutorial_withstands_recolorings(trained):
    table = json.loads(cil("eval", str(trained("mine")), "--recolorings", "--json"))
    assert table["unchanged"]["mean_return"] > 0.9 and table["retention"] > 0.95 and table["worst_retention"] > 0.85


def test_run_onnx(trained, tmp_path, first_action):
    cil("export", str(trained("mine")), "-o", str(tmp_path / "policy.onnx"))
    assert run(tmp_path, "run_onnx.py", "policy.onnx") == first_action


def test_call_server(trained, hosts, first_action, monkeypatch):
    monkeypatch.setenv("CIL_TOKEN", "secret")
    monkeypatch.setenv("PYTHONPATH", str(hosts.folder))
    address = hosts.start(f"serve {trained('mine')} --listen 0").url("the policy").removeprefix("http://")
    options = [f"-I{PROTO}", "--python_out=.", "--grpc_python_out=.", "cil.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options], cwd=hosts.folder, check=True)
    assert run(hosts.folder, "call_server.py", address) == first_action

    messages, stubs = generated_client()
    with grpc.insecure_channel(address) as channel:
        for frames, shape in [(bytes(768), (1, 1, 3, 16, 16)), (bytes(767), (1, 1, 16, 16, 3)), (b"", ())]:
            with pytest.raises(grpc.RpcError, match=r"expected uint8 frames of shape \[B, 1, 16, 16, 3\]"):
                request = messages.ActRequest(frames=frames, shape=shape)
                stubs.InferenceStub(channel).Act(request, metadata=[("authorization", "Bearer secret")])


def test_pull_best(trained, hosts):
    shutil.copytree(trained("mine"), hosts.folder / "run")
    learner = hosts.start("train run/config.toml --out run --listen 0 --stay")
    url, best = learner.url("the learner"), cil_rl.Policy.load(hosts.folder / "run/snapshots/best.safetensors")
    assert run(hosts.folder, "pull_best.py", url) == f"{best}\n"

    messages, stubs = generated_client()
    with grpc.insecure_channel(url.removeprefix("http://")) as channel:
        first, *parts = stubs.SnapshotsStub(channel).Get(messages.Choice(version="best"))
    (hosts.folder / "fetched").write_bytes(b"".join(part.data for part in parts))
    assert cil_rl.Policy.load(hosts.folder / "fetched").step == first.label.version == best.step
    with pytest.raises(ConnectionError, match="no snapshot of step 1"):
        cil_rl.pull(url, hosts.folder / "fetched", 1)


def test_own_model(tmp_path):
    assert float(run(tmp_path, "own_model.py").split()[-1]) > 0.95
