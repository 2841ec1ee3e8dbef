# docker build -f deploy/Dockerfile --target learner|actor|replay .

# Debian or Ubuntu, whose python3 is 3.11 or later.
ARG BASE=debian:bookworm-slim
# Only its toolchain is used.
ARG RUST=rust:1.95-slim-bookworm
# An image with /opt/cil/bin and /opt/cil/.venv may stand in for the stage that compiles them.
ARG BUILT=source

FROM ${BASE} AS system
# tini reaps what environments leave behind. New volumes take their owner from these folders.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /tmp cil \
    && install -d -o cil -g cil /data /secrets /workspace
ENV PATH=/opt/cil/bin:$PATH

FROM system AS python
# Procgen needs glib, and DeepMind Control needs OSMesa.
RUN apt-get update && apt-get install -y --no-install-recommends python3-venv libglib2.0-0 libosmesa6 \
    && rm -rf /var/lib/apt/lists/*
ENV PIP_NO_CACHE_DIR=1

FROM ${RUST} AS rust

FROM python AS source
RUN apt-get update && apt-get install -y --no-install-recommends g++ make && rm -rf /var/lib/apt/lists/*
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
# The binary finds libtorch by this absolute path, which the final images keep.
WORKDIR /opt/cil
# pypi and cu130 are CUDA 13, for A100 and H100; a V100 needs cu126; cpu is the smallest.
ARG TORCH=pypi
COPY scripts scripts
# Debian's pip refuses some wheels of torch's own index. Only torch.compile needs triton.
RUN python3 -m venv .venv && .venv/bin/pip install --quiet --upgrade pip \
    && scripts/setup.sh && .venv/bin/pip uninstall --quiet --yes triton
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/opt/cil/target,id=cil-target-${TORCH},sharing=locked \
    cargo build --release --locked --bin cil --bin cil-replay \
    && install -D --strip -t bin target/release/cil target/release/cil-replay

FROM ${BUILT} AS built

FROM system AS replay
COPY deploy/bin /opt/cil/bin
COPY --from=built /opt/cil/bin/cil-replay /opt/cil/bin/
USER 10001:10001
ENTRYPOINT ["tini", "--", "cil-replay"]

# The learner evaluates its snapshots, so it needs the environments as the actors do.
FROM python AS environments
COPY --from=built /opt/cil/.venv /opt/cil/.venv
COPY --from=built /opt/cil/bin/cil /opt/cil/bin/
ENV CIL_HOME=/opt/cil/environments CIL_PYTHON=/opt/cil/.venv/bin/python
RUN cil setup procgen && cil setup dmc && chmod -R a+rX "$CIL_HOME" && rm -rf /root/.cache
# What your own environments need from PyPI, separated by spaces.
ARG PACKAGES=
RUN set -f && if [ -n "$PACKAGES" ]; then "$CIL_PYTHON" -m pip install $PACKAGES; fi
COPY deploy/bin /opt/cil/bin
# Some clusters mount the GPU's driver in this folder without telling the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /workspace
USER 10001:10001
ENTRYPOINT ["tini", "--", "cil"]

FROM environments AS actor
CMD ["actor", "--help"]

FROM environments AS learner
CMD ["learner", "--help"]
