"""The live page in a real browser, and the event files in TensorBoard's own reader."""

import json
import shutil
import signal

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cil_rl
from cluster import wait_for
from lava import cil

NAME = "<script>alert(1)<img>"
# The browser resolves no name, so it reaches nothing but the page.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1", "--no-proxy-server"]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_follows_a_run(hosts, monkeypatch):
    monkeypatch.setenv("CIL_TOKEN", "secret")
    settings = "--set env.size=5 --set steps=60000 --set cil.channels=[1,1,0]"
    replay = hosts.start("replay --listen 0").url("the replay")
    learner = hosts.start(f"learner lava-river {settings} --out {NAME} --listen 0 --http 0 --replay {replay} --stay")
    url, problems, asked = learner.url("metrics"), [], []
    wait_for(lambda: "cil_actors" in learner.metrics())
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        page = browser.new_page(http_credentials={"username": "", "password": "secret"})
        for event in ("dialog", "pageerror", "console"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        expect(page.locator("h1")).to_have_text(NAME)
        expect(page.locator("#waiting")).to_contain_text("waiting for an actor")
        expect(page.locator("#bottleneck")).to_contain_text("More actors would help")

        actor = hosts.start(f"actor --learner {learner.url('the learner')}")
        wait_for(lambda: hosts.lines(NAME))
        actor.process.send_signal(signal.SIGSTOP)
        expect(page.locator("#actors tr")).to_have_count(1)
        expect(page.locator("figcaption")).to_have_text(["frame", "I 1", "II 1"])
        actor.process.send_signal(signal.SIGCONT)

        expect(page.locator("#state")).to_have_text("complete")
        assert float(page.locator("#return").inner_text()) > 0.8
        assert len(page.locator("#returns polyline").get_attribute("points").split()) == len(hosts.lines(NAME))
        assert page.locator("#returns circle").count() > 0
        with page.expect_download() as download:
            page.locator("#snapshots tr", has_text="best").locator("a").click()
        best = cil_rl.Policy.load(hosts.folder / NAME / "snapshots/best.safetensors")
        assert cil_rl.Policy.load(download.value.path()).step == best.step
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert not problems and all(request.startswith(url) for request in asked)

        learner.stop()
        expect(page.locator("#state")).to_have_text("not answering")


def test_tensorboard_shows_what_the_json_lines_hold_after_a_resume(hosts):
    run = "train lava-river --device cpu --set env.size=5"
    killed = hosts.start(f"{run} --out run --set steps=1e9")
    wait_for(lambda: len(hosts.lines("run")) > 3)
    killed.stop()
    cil(*run.split(), f"--out={hosts.folder / 'run'}", "--set=steps=20000")
    evaluations = [json.loads(line) for line in (hosts.folder / "run/evaluations.jsonl").read_text().splitlines()]
    assert len(list((hosts.folder / "run/tensorboard/train").iterdir())) == 2
    for part, lines in [("train", hosts.lines("run")), ("eval", evaluations)]:
        events = EventAccumulator(str(hosts.folder / "run/tensorboard" / part)).Reload()
        assert {tag.partition("/")[0] for tag in events.Tags()["scalars"]} == set(lines[-1]) - {"step"}
        found = [(event.step, event.value) for event in events.Scalars("mean_return")]
        assert np.allclose(found, [(line["step"], line["mean_return"]) for line in lines])
