#!/usr/bin/env bash
# Fills the folder $1 with all that the GPU check needs beside Python and torch.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")/.."
mkdir -p "$out"

strip target/release/cil -o "$out/cil"
kernel_tests=$(cargo test --release --workspace --locked --test gpu --no-run --message-format json-render-diagnostics |
  sed -n 's/.*"executable":"\([^"]*\/gpu-[0-9a-f]*\)".*/\1/p')
strip "$kernel_tests" -o "$out/kernel-tests"
tar -C benches --exclude __pycache__ -c gpu_check torch_ppo torch_sac.py compare bases.py lava.py | tar -C "$out" -x
cp benches/gpu_check/run "$out/run"

if [ ! -e "$out/procgen.tar.xz" ]; then
  home=$(mktemp -d)
  trap 'rm -rf "$home"' EXIT
  CIL_HOME=$home CIL_PYTHON=$PWD/.venv/bin/python target/release/cil setup procgen >/dev/null
  # Procgen needs glib, which GPU images often lack.
  mkdir "$home/lib"
  ldd "$home/procgen/libenv.so" | awk '/libglib|libgthread|libpcre/ { print $3 }' | xargs cp -L -t "$home/lib"
  tar -C "$home" -cJf "$out/procgen.partial" procgen lib
  mv "$out/procgen.partial" "$out/procgen.tar.xz"
fi
echo "$out is ready: copy it to a machine with a GPU and start its \`run\`" >&2
