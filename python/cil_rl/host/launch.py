"""The child's first code: makes the source that `cil` sent importable, and runs it."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from typing import Any

PACKAGE = "cil_host"


class SentSource(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self, sources: dict[str, str]) -> None:
        self.files = {f"{PACKAGE}/{name}.py": source for name, source in sources.items()}

    def find_spec(self, fullname: str, path: object, target: object = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_loader(fullname, self) if self.get_filename(fullname) in self.files else None

    def get_filename(self, fullname: str) -> str:
        return f"{PACKAGE}/__init__.py" if fullname == PACKAGE else fullname.replace(".", "/") + ".py"

    def get_data(self, path: str) -> bytes:
        return self.files[path].encode()


def launch(sources: dict[str, str], settings: dict[str, Any]) -> None:
    sys.meta_path.insert(0, SentSource(sources))
    importlib.import_module(f"{PACKAGE}.main").main(settings)
