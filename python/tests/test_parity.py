import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator

import cil_rl
from cil_rl.nn import CiL, RobustLayer
from lava import cil
from parity import differences, recording

LAYERS = ["lava", "procgen", "pairs", "odd", "deep", "standard", "identity"]


@pytest.mark.parametrize("run", [*LAYERS, "robust", "gray", "stacked", "plain", "bounded", "views", "rand-fm"])
def test_every_way_to_act_agrees_with_eval(trained, run):
    gaps = differences(trained(run), 200)
    assert gaps["Python"].max() < 1e-5 and gaps["serve"].max() < 1e-5
    if cil_rl.Policy.load(trained(run)).continuous:
        assert gaps["ONNX"].max() < 1e-2
    else:
        assert np.mean(gaps["ONNX"] == 0) >= 0.995


def test_an_export_is_standard_onnx_for_any_batch(trained, tmp_path):
    path = tmp_path / "policy.onnx"
    cil("export", str(trained("lava")), "-o", str(path))
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    frames, actions = recording(trained("lava"), 5, tmp_path)
    assert (ReferenceEvaluator(model).run(["action"], {"frames": frames})[0] == actions).all()
    session = onnxruntime.InferenceSession(path)
    for batch in (frames[:1], np.zeros_like(frames), np.full_like(frames, 255)):
        action, log_probs = session.run(None, {"frames": batch})
        assert action.shape == (len(batch),) and np.allclose(np.exp(log_probs).sum(1), 1)


@pytest.mark.parametrize("run", [*LAYERS, "robust"])
def test_the_module_and_the_export_make_the_same_features(trained, run, tmp_path):
    """Actions alone would hide much, since a briefly trained policy hardly looks."""
    cil("export", str(trained(run)), "-o", str(tmp_path / "policy.onnx"))
    model = onnx.load(tmp_path / "policy.onnx")
    features = next(node for node in model.graph.node if node.op_type == "Conv").input[0]
    model.graph.output.append(onnx.ValueInfoProto(name=features))
    frames, _ = recording(trained(run), 24, tmp_path)
    (exported,) = onnxruntime.InferenceSession(model.SerializeToString()).run([features], {"frames": frames})
    layer = RobustLayer(stack=3) if run == "robust" else CiL.load(trained(run))
    found = layer(torch.from_numpy(frames))
    assert found.shape[1] == layer.out_channels and exported.std() > 1e-3
    assert np.abs(found.detach().numpy() - exported).max() < 1e-3


def test_the_module_trains_all_its_weights_and_refuses_other_frames(trained):
    layer = CiL((1, 2, 1), patch=4, neighborhood=3, stack=3)
    frames = torch.randint(256, (2, 3, 9, 14, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    layer(frames).square().sum().backward()
    assert all(weight.grad.abs().max() > 0 for weight in layer.parameters())
    with pytest.raises(TypeError, match=r"uint8 frames of shape \[B, 3, H, W, 3\]"):
        layer(frames.float(), layer.bases(frames))
    with pytest.raises(ValueError, match="plain CNN"):
        CiL.load(trained("plain"))
