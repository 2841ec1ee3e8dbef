"""Asks `cil serve SNAPSHOT` for an action: python call_server.py 127.0.0.1:7072

First make the client: python -m grpc_tools.protoc -I ../proto --python_out=. --grpc_python_out=. cil.proto
"""

import os
import sys

import grpc
from cil_pb2 import ActRequest, DescribeRequest
from cil_pb2_grpc import InferenceStub
from my_env import MyEnv

image, _ = MyEnv().reset(seed=0)
token = [("authorization", f"Bearer {os.environ.get('CIL_TOKEN')}")]
with grpc.insecure_channel(sys.argv[1]) as channel:
    server = InferenceStub(channel)
    # An episode's first frame stands in for those before it.
    frames = image[None, None].repeat(server.Describe(DescribeRequest(), metadata=token).observation_shape[0], axis=1)
    reply = server.Act(ActRequest(frames=frames.tobytes(), shape=frames.shape, greedy=True), metadata=token)
print("action:", reply.discrete[0])
