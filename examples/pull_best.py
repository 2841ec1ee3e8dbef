"""Fetches the best policy so far from a learner: python pull_best.py http://127.0.0.1:7070"""

import sys

import cil_rl

print(cil_rl.Policy.load(cil_rl.pull(sys.argv[1], "best.safetensors", version="best")))
