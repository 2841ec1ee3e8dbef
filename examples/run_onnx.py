"""Acts with onnxruntime alone, after `cil export SNAPSHOT -o policy.onnx`: python run_onnx.py policy.onnx"""

import sys

import onnxruntime
from my_env import MyEnv

session = onnxruntime.InferenceSession(sys.argv[1])
image, _ = MyEnv().reset(seed=0)
# An episode's first frame stands in for those before it.
frames = image[None, None].repeat(session.get_inputs()[0].shape[1], axis=1)
(actions,) = session.run(["action"], {"frames": frames})
print("action:", actions[0])
