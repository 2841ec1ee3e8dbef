import os
import pickle
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import cil_rl
from lava import cil

NOISE = np.random.default_rng(0).integers(256, size=(40, 21, 30, 3), dtype=np.uint8)
PAID_ENV = """
import gymnasium, my_env, numpy

class Paid(my_env.MyEnv):
    def __init__(self, space):
        super().__init__()
        self.action_space = {
            "floats": gymnasium.spaces.Box(numpy.float32([-1, 10]), numpy.float32([1, 30])),
            "integers": gymnasium.spaces.Box(0, 1000, (1,), numpy.int64),
            "discrete": gymnasium.spaces.Discrete(3, start=-7),
        }[space]

    def step(self, action):
        return self.draw(), float(numpy.ravel(action)[-1]), True, False, {}
"""


@pytest.mark.parametrize(("patch", "neighborhood", "stack"), [(8, 5, 1), (4, "global", 3), (3, 1, 5)])
def test_bases_are_those_of_the_command(tmp_path, patch, neighborhood, stack):
    np.save(tmp_path / "frames.npy", NOISE)
    options = f"--patch {patch} --neighborhood {neighborhood} --stack {stack} --signed"
    cil("bases", str(tmp_path / "frames.npy"), "-o", str(tmp_path / "bases.npy"), *options.split())
    stacks = np.stack([NOISE[first : first + stack] for first in range(len(NOISE) - stack + 1)])
    for frames in (NOISE, np.asfortranarray(NOISE), stacks):
        assert np.array_equal(cil_rl.bases(frames, patch, neighborhood, stack, True), np.load(tmp_path / "bases.npy"))


def test_bases_let_other_threads_run():
    worker = threading.Thread(target=cil_rl.bases, args=(np.tile(NOISE, (25, 2, 2, 1)), 2, 5, 3))
    ticks = [time.perf_counter()]
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    assert np.diff(ticks).max() < (ticks[-1] - ticks[0]) / 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda policy: policy.act(np.zeros((2, 1, 14, 14, 3))), TypeError, r"uint8 .*\[B, 1, 14, 14, 3\].* float64"),
        (
            lambda policy: policy.act(NOISE),
            ValueError,
            r"\[B, 1, 14, 14, 3\], and got uint8 of shape \[40, 21, 30, 3\]",
        ),
        (lambda policy: policy.act(None), TypeError, "expected uint8"),
        (lambda policy: policy.frame_stack().push(NOISE[0]), ValueError, r"\[B, H, W, 3\]"),
        (lambda policy: policy.frame_stack().push(NOISE, [True]), ValueError, "each of 40 images"),
        (lambda policy: policy.frame_stack().push(NOISE[:, :0]), ValueError, "each side"),
        (lambda _: cil_rl.bases(NOISE[..., :2]), ValueError, r"\[T, H, W, 3\]"),
        (lambda _: cil_rl.bases(NOISE[:, :0]), ValueError, "each side of a frame"),
        (lambda _: cil_rl.bases(NOISE[:2], stack=3), ValueError, "there are 2"),
        (lambda _: cil_rl.bases(NOISE, patch=-1), ValueError, "patch must be 1 to 256"),
        (lambda _: cil_rl.bases(NOISE, neighborhood=4), ValueError, "odd number"),
        (lambda _: cil_rl.Policy.load("no-such-file"), FileNotFoundError, "no-such-file"),
        (lambda _: cil_rl.Policy.load(__file__), ValueError, "not a safetensors file"),
        (lambda _: cil_rl.pull("127.0.0.1:7070", "file", "newest"), ValueError, "latest, best or a step"),
    ],
)
def test_bad_input_says_what_was_expected(trained, call, error, message):
    with pytest.raises(error, match=message):
        call(cil_rl.Policy.load(trained("lava")))


def test_any_layout_batch_and_thread_gives_the_same_actions(trained):
    policy = cil_rl.Policy.load(trained("stacked"))
    frames = NOISE[:39, :16:2, 7::-1].reshape(13, 3, 8, 8, 3)[::-1]
    wanted = policy.act(frames.copy())
    assert wanted.shape == (13, 2) and wanted.dtype == np.float32 and wanted.std() > 1e-3
    assert not frames.flags.c_contiguous and np.array_equal(policy.act(frames), wanted)
    with ThreadPoolExecutor(4) as pool:
        assert np.allclose(np.concatenate(list(pool.map(policy.act, frames[:, None]))), wanted, atol=1e-5)
    assert policy.act(frames[:0]).shape == (0, 2) and cil_rl.bases(NOISE[:0]).shape == (0, 3, 4, 3, 3)


def test_drawn_actions_follow_the_seed(trained):
    frames = np.zeros((200, 2, 14, 14, 3), np.uint8)
    first, same, other = (cil_rl.Policy.load(trained("plain"), seed).act(frames) for seed in (1, 1, 2))
    assert set(first) == {0, 1, 2, 3} and (first == same).all() and (first != other).any()


def test_a_frame_stack_remakes_the_observations_of_eval(trained, tmp_path):
    cil("eval", str(trained("odd")), "--episodes=3", f"--record={tmp_path / 'steps.npz'}")
    steps, stack = np.load(tmp_path / "steps.npz"), cil_rl.Policy.load(trained("odd")).frame_stack()
    assert steps["starts"].sum() == 3
    for observation, starts in zip(steps["frames"], steps["starts"], strict=True):
        enlarged = observation[-1].repeat(3, 0).repeat(2, 1)
        assert np.abs(stack.push(enlarged[None], [starts])[0] - observation.astype(int)).max() == 0


@pytest.mark.parametrize("space", ["floats", "integers", "discrete"])
def test_actions_are_those_that_the_environment_gets(tmp_path, monkeypatch, space):
    (tmp_path / "paid.py").write_text(PAID_ENV)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    run, steps, model = tmp_path / "run", tmp_path / "steps.npz", tmp_path / "policy.onnx"
    settings = ["env.name=gym:paid:Paid", f"env.kwargs.space={space}", "env.repeat=3", "steps=1"]
    cil("train", "gym-ppo", *(f"--set={setting}" for setting in settings), f"--out={run}")
    cil("eval", str(run), "--episodes=4", "--greedy", f"--record={steps}")
    cil("export", str(run), "-o", str(model))
    steps, policy = np.load(steps), cil_rl.Policy.load(run)
    exported = onnxruntime.InferenceSession(model).run(["action"], {"frames": steps["frames"]})[0]
    for actions in (policy.act(steps["frames"], greedy=True), exported):
        assert np.allclose(actions.reshape(4, -1)[:, -1], steps["rewards"], atol=1e-3)
    assert policy.repeat == 3


def test_a_policy_ignores_the_modes_of_torch_and_can_be_copied(trained):
    frames = NOISE[:39, :8, :8].reshape(13, 3, 8, 8, 3)
    with torch.inference_mode():
        policy = cil_rl.Policy.load(trained("stacked"))
    wanted = policy.act(frames)
    with torch.autocast("cpu"), torch.inference_mode():
        assert np.array_equal(pickle.loads(pickle.dumps(policy)).act(frames), wanted)


def test_an_output_may_be_a_link_but_not_a_pipe(trained, tmp_path):
    (tmp_path / "target").touch()
    (tmp_path / "link").symlink_to("target")
    cil("export", str(trained("lava")), "-o", str(tmp_path / "link"))
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").stat().st_size > 0
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(subprocess.CalledProcessError):
        cil("export", str(trained("lava")), "-o", str(tmp_path / "pipe"))
    assert (tmp_path / "pipe").is_fifo()


def test_the_installed_command_trains_in_its_own_python(tmp_path):
    command = [Path(sys.executable).with_name("cil"), "train", "gym-ppo", "--set=env.name=gym:my_env:MyEnv"]
    done = subprocess.run([*command, "--set=steps=1", "--out=run"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and cil_rl.Policy.load(tmp_path / "run").actions == 4, done.stderr
    assert subprocess.run([*command, "--set=steps=none"], capture_output=True).returncode == 2


def test_acting_keeps_to_one_thread_and_leaves_torchs_setting_alone(trained):
    program = """
import os, sys, numpy, torch, cil_rl
torch.set_num_threads(3)
policy = cil_rl.Policy.load(sys.argv[1])
threads = len(os.listdir("/proc/self/task"))
policy.act(numpy.zeros((300, 1, 14, 14, 3), numpy.uint8))
print(len(os.listdir("/proc/self/task")) - threads, torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", program, trained("lava")], text=True).split() == ["0", "3"]


def test_the_package_imports_from_another_site_directory_than_torch(tmp_path):
    shutil.copytree(Path(cil_rl.__file__).parent, tmp_path / "cil_rl")
    variables = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    program = "import cil_rl; print(cil_rl.__file__)"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=variables, text=True)
    assert output.startswith(str(tmp_path))


def test_the_tag_of_the_wheel_names_the_glibc_that_it_needs():
    versions = subprocess.check_output(["objdump", "-T", cil_rl._native.__file__], text=True)
    minor = max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions)))
    assert f"-manylinux_2_{minor}_" in distribution("cil_rl").read_text("WHEEL")
