"""Where bundles are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medrot.errors import InputError
from medrot.io.files import PathLike

_PACKAGE = Path(__file__).resolve().parents[1]
SHIPPED = _PACKAGE / "bundles" if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent / "bundles"  # wheel, checkout


def _is_bundle(folder: Path) -> bool:
    return (folder / "configs/inference.json").is_file()


def find_bundle(name: PathLike) -> Path:
    """The folder of a shipped bundle given by name, or of any bundle given by path."""
    shipped = {folder.name: folder for folder in sorted(SHIPPED.iterdir()) if _is_bundle(folder)}
    path = Path(name).resolve()
    if isinstance(name, str) and name in shipped:
        if _is_bundle(path) and path != shipped[name]:
            raise InputError(f"{name} is a shipped bundle and also a folder here; write ./{name} or {shipped[name]}")
        return shipped[name]
    if not _is_bundle(path):
        raise InputError(
            f"{name}: not a bundle; give one of {', '.join(shipped)}, or the folder that `medrot train` wrote"
        )
    return path


def task_of(metadata: Mapping[str, Any]) -> str:
    """Either "segmentation" or "growth"."""
    return metadata.get("medrot_task", "segmentation")


def first_stage_folder(root: PathLike, name: str) -> Path:
    """A first stage is a folder inside the bundle, or else a shipped bundle."""
    shipped = SHIPPED / name
    return shipped if _is_bundle(shipped) and not _is_bundle(Path(root, name)) else Path(root, name)
