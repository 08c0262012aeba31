"""From what a user names (files, folders, cohort tables) to a list of cases."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from medrot.errors import InputError
from medrot.io.cohort import TABLE_SUFFIXES, Case, read_cohort
from medrot.io.files import PathLike, existing_file
from medrot.io.nifti import nifti_stem

_MASK_NAMES = ("mask", "label", "segmentation")


def _niftis(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if nifti_stem(path) and path.is_file())


def _names(files: Sequence[Path]) -> list[str]:
    """Each file's stem. Where stems repeat, as many parent folders go in front as tell them apart."""
    parts = [
        [*file.absolute().parent.parts[1:], (nifti_stem(file) or file.name).strip(".") or "scan"] for file in files
    ]
    names = [part[-1] for part in parts]
    for depth in range(2, max(map(len, parts), default=0) + 1):
        counts = Counter(name.casefold() for name in names)
        names = [
            "_".join(part[-depth:]).lstrip("._") if counts[name.casefold()] > 1 else name
            for name, part in zip(names, parts, strict=True)
        ]
    return names


def _distinct(cases: list[Case]) -> list[Case]:
    seen: dict[str, Case] = {}
    for case in cases:
        if (twin := seen.setdefault(case.name.casefold(), case)) is not case:
            files = f"{twin.image or twin.label} and {case.image or case.label}"
            raise InputError(f"{files} would both be case {case.name!r}; rename one, or name them in a cohort table")
    return cases


def find_scans(inputs: Sequence[PathLike]) -> list[Case]:
    """The scans among NIfTI files, folders of them, and cohort tables. A file named twice counts once."""
    cases: list[Case] = []
    files: dict[Path, Path] = {}
    for path in map(Path, inputs):
        if path.suffix.lower() in TABLE_SUFFIXES:
            cases += read_cohort(path)
            continue
        found = _niftis(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: no images here; expected NIfTI files (.nii, .nii.gz) directly in this folder")
        files.update((file.resolve(), file) for file in found)
    listed = list(files.values())
    cases += [Case(name, name, file, loose=True) for name, file in zip(_names(listed), listed, strict=True)]
    if not cases:
        raise InputError("no scan was given")
    return _distinct(cases)


def _case_mask(folder: Path) -> list[Path]:
    """The one mask in a case's folder, or nothing."""
    stems = {str(nifti_stem(file)).lower(): file for file in _niftis(folder)}
    return [stems[name] for name in _MASK_NAMES if name in stems][:1]


def find_masks(source: PathLike | Mapping[str, PathLike]) -> list[Case]:
    """The masks in a file, a table's ``label`` column, or a folder of ``CASE.nii.gz`` or ``CASE/mask.nii.gz``."""
    if isinstance(source, Mapping):
        return [Case(name, name, label=Path(file)) for name, file in source.items()]
    path = Path(source)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_cohort(path, needs=("label",))
    if not path.is_dir():
        (name,) = _names([path])
        name = path.parent.resolve().name if name.lower() in _MASK_NAMES else name
        return [Case(name, name, label=existing_file(path), loose=True)]
    if own := _case_mask(path):
        return find_masks(own[0])
    named = [(folder.name, file) for folder in sorted(path.glob("[!.]*/")) for file in _case_mask(folder)]
    named += [(str(nifti_stem(file)), file) for file in _niftis(path)]
    if not named:
        raise InputError(f"{path}: no masks here; expected CASE.nii.gz or CASE/mask.nii.gz")
    return _distinct([Case(name, name, label=file) for name, file in named])


def pair_masks(cases: Sequence[Case], masks: Sequence[Case]) -> dict[str, Path]:
    """Each case's mask, found by name in any letter case. A lone file pairs with a lone case whatever its name."""
    if len(cases) == len(masks) == 1 and (cases[0].loose or masks[0].loose) and masks[0].label:
        return {cases[0].name: masks[0].label}
    files = {mask.name.casefold(): mask.label for mask in masks}
    paired = {case.name: file for case in cases if (file := files.get(case.name.casefold()))}
    if not paired:
        ours, theirs = (", ".join(case.name for case in group[:3]) or "none" for group in (cases, masks))
        raise InputError(f"no mask has the name of a case: cases begin {ours}; masks begin {theirs}")
    return paired
