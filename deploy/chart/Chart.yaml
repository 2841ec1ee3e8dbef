apiVersion: v2
name: cil
description: One reinforcement-learning run, with a learner, its replay and its actors
type: application
version: 0.1.0
# For the Job's podFailurePolicy.
kubeVersion: ">=1.26.0-0"
