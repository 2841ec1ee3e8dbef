"""Compiles the native module into the wheel."""

import json
import os
import platform
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# CUDA graphs need the compiler's own headers, which torch's dependencies leave out.
CUDA_HEADERS = "nvidia-cuda-crt==13.0.*"


class NativeModule(BuildHookInterface[Any]):
    def has_own_torch(self) -> bool:
        """A checkout that has been set up builds against its own torch, and so reuses what it has compiled."""
        return Path(self.root, ".libtorch").exists()

    def dependencies(self) -> list[str]:
        torch = [requirement for requirement in self.metadata.core.dependencies if requirement.startswith("torch")]
        return [] if self.has_own_torch() else [*torch, CUDA_HEADERS]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("cil-rl cannot be installed as editable: use `pip install .`, or `make wheel`")
        if not shutil.which("cargo"):
            raise RuntimeError("building cil-rl needs Rust, and cargo is not on the PATH")
        command = ["cargo", "build", "--release", "--workspace", "--locked", "--lib"]
        if not self.has_own_torch():
            torch = find_spec("torch")
            assert torch and torch.origin, "it is among the dependencies"
            command += [
                "--config",
                f"env.LIBTORCH.value={json.dumps(os.path.dirname(torch.origin), ensure_ascii=False)}",
            ]
        output = subprocess.check_output([*command, "--message-format=json-render-diagnostics"], cwd=self.root)
        files = (name for line in output.splitlines() for name in json.loads(line).get("filenames", []))
        module = next(name for name in files if name.endswith("/libcil_python.so"))
        build_data["force_include"][module] = "cil_rl/_native.abi3.so"
        build_data.update(pure_python=False, tag=f"cp310-abi3-{get_platform_tag(Path(module))}")


def get_platform_tag(module: Path) -> str:
    """The manylinux tag of the newest glibc symbol version that `module` needs, so that pip rejects an older system."""
    minor = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", module.read_bytes())))
    return f"manylinux_2_{minor}_{platform.machine()}"
