# docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up. Needs the NVIDIA Container Toolkit.
services:
  learner:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${CIL_GPU:-0}"]
              capabilities: [gpu]
