#!/usr/bin/env bash
# Installs torch and gymnasium into .venv and links .libtorch to torch. Does nothing when that is done.
set -euo pipefail
cd "$(dirname "$0")/.."

# tch is built against exactly this version, and does not check.
version=2.11.0
gymnasium=1.4.0
stamp=.venv/cil-torch
installed=$(cat "$stamp" 2>/dev/null || true)
# Without TORCH, keep the build that is there.
variant=${TORCH:-${installed#* }}
variant=${variant:-pypi}
[ "$installed" = "$version $variant" ] && [ -e .libtorch/lib/libtorch.so ] &&
  [ -e .libtorch/../gymnasium-$gymnasium.dist-info ] && exit

for tool in cargo c++ "${PYTHON:=python3}"; do
  command -v "$tool" >/dev/null || { echo "error: $tool is needed to build cil" >&2; exit 1; }
done
# CUDA graphs need the compiler's own headers, which torch's dependencies leave out.
case $variant in
  pypi | cu130) headers='nvidia-cuda-crt==13.0.*' ;;
  cu126) headers='nvidia-cuda-nvcc-cu12==12.6.*' ;;
  cpu) headers= ;;
  *) echo "error: TORCH must be cpu, cu126 or cu130, not $variant" >&2; exit 2 ;;
esac
index=()
[ "$variant" = pypi ] || index=(--index-url "https://download.pytorch.org/whl/$variant")

echo "Installing torch $version ($variant) and gymnasium $gymnasium into .venv" >&2
if [ -n "$installed" ] && [ "$installed" != "$version $variant" ]; then
  "$PYTHON" -m venv --clear .venv
  cargo clean --release -p torch-sys -p cil-torch
else
  "$PYTHON" -m venv .venv
fi
install=(.venv/bin/pip install --quiet --disable-pip-version-check)
# Debian's pip refuses some wheels of torch's own index.
[ "$variant" = pypi ] || "${install[@]}" --upgrade pip
"${install[@]}" "${index[@]}" "torch==$version"
# The extra draws the Pendulum of the gym presets.
"${install[@]}" numpy "gymnasium[classic-control]==$gymnasium" ${headers:+"$headers"}
ln -sfn .venv/lib/python*/site-packages/torch .libtorch
echo "$version $variant" >"$stamp"
