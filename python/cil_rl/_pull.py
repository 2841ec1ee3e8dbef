import os
from pathlib import Path
from typing import Literal

from . import _native


def pull(
    url: str,
    path: str | os.PathLike[str],
    version: Literal["latest", "best"] | int = "latest",
    token: str | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    insecure: bool = False,
) -> Path:
    """Downloads a snapshot from the learner at `url`, as `cil pull` does, and returns `path`.

    The token defaults to `CIL_TOKEN`. If the learner does not give the snapshot, this raises `ConnectionError` and
    leaves the file as it was. Beyond loopback, an `http://` URL needs `insecure=True`.
    """
    _native.pull(url, path, str(version), token, tls_ca, insecure)
    return Path(path)
