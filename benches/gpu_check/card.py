"""What is checked, and what a check says."""

from dataclasses import dataclass

# Whether it held, and what was seen.
Finding = tuple[bool, str]

# The settings of each path. All but the first have graphs.
PATHS = {
    "fp32": ["gpu.precision=fp32", "gpu.graphs=false"],
    "fp16": ["gpu.precision=fp16", "gpu.graphs=true"],
    "tf32": ["gpu.precision=tf32", "gpu.graphs=true"],
    "bf16": ["gpu.precision=bf16", "gpu.graphs=true", "gpu.fused_kernels=false"],
    "fused": ["gpu.precision=bf16", "gpu.graphs=true"],
}


@dataclass(frozen=True)
class Card:
    device: str
    # Of its compute capability: 7 for a V100, 8 for an A100.
    major: int

    @property
    def has_bf16(self) -> bool:
        return self.major >= 8

    @property
    def paths(self) -> list[str]:
        """Those that it has, with the fastest last."""
        return list(PATHS) if self.has_bf16 else ["fp32", "fp16"]
