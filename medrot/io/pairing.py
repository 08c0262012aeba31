"""Which label in a folder tree belongs to which scan, and what to call each case, going by their paths."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from medrot.io.naming import distinct_names, stem, without_roles

type Parts = tuple[str, ...]


def parts_of(path: Path, root: Path) -> Parts:
    """The folders below ``root``, and the name without its suffix or nnU-Net's channel number."""
    parts = [stem(Path(part)) for part in path.relative_to(root).parts]
    if len(parts) > 1 and re.fullmatch(r"images(T[rs]|Val)?", parts[-2]):
        parts[-1] = parts[-1].removesuffix("_0000")
    return tuple(parts)


def _keys(parts: Parts) -> list[str]:
    return [key for key in map(without_roles, parts) if key]


class Pairing:
    """Finds the scans that a label may belong to."""

    def __init__(self, scans: Sequence[Parts]) -> None:
        self.scans = scans
        self.by_key, self.by_name, self.by_folder = (defaultdict[object, list[int]](list) for _ in range(3))
        for index, parts in enumerate(scans):
            keys = _keys(parts)
            self.by_key[" ".join(keys)].append(index)
            self.by_name[keys[-1] if keys else ""].append(index)
            for depth in range(len(parts) + 1):
                self.by_folder[parts[:depth]].append(index)

    def _closest(self, label: Parts, found: list[int]) -> list[int]:
        """Of several, those that share most folders with the label, or else the Tr or Ts of nnU-Net's folders."""

        def shared(index: int) -> tuple[int, int]:
            pairs = list(zip(label[:-1], self.scans[index], strict=False))
            return sum(a == b for a, b in pairs), sum(a[-2:] == b[-2:] for a, b in pairs)

        best = max(map(shared, found))
        return [index for index in found if shared(index) == best]

    def __call__(self, label: Parts) -> tuple[int, list[int]]:
        """How weak the evidence is, from 0, and the scans that it points to."""
        keys = _keys(label)
        if found := self.by_key.get(" ".join(keys)):  # images/p1.nii.gz and labels/p1_mask.nii.gz
            return 0, self._closest(label, found)
        if len(keys) == 1 and (found := self.by_name.get(keys[0])):  # part1/volume-3.nii and labels/segmentation-3.nii
            return 1, found
        words = " ".join(keys).split()
        while words and not words.pop().isdecimal():  # p1.nii.gz and p1_liver.nii.gz; another number is another case
            if words and (found := self.by_key.get(" ".join(words))):
                return 2, self._closest(label, found)
        for depth in reversed(range(len(label))):  # the scans in the nearest folder that has any
            if found := self.by_folder.get(label[:depth]):
                numbers = set(re.findall(r"\d+", " ".join(_keys(label[depth:]))))
                others = set(re.findall(r"\d+", " ".join(_keys(self.scans[found[0]][depth:]))))
                if depth or len(found) == 1:
                    return 3, [] if numbers and others and not numbers & others else found
                break
        return 3, []


def tree_names(scans: Sequence[Parts], own_names: Sequence[bool], root: str) -> list[str]:
    """A case name for each scan: its file's if ``own_names`` says that may tell something, else its folders'."""
    below = Counter(parts[:depth] for parts in scans for depth in range(1, len(parts) + 1))
    paths = []
    for parts, own in zip(scans, own_names, strict=True):
        if own and without_roles(parts[-1]):
            paths.append([root, *parts])
            continue
        telling = [depth for depth in range(1, len(parts) + 1) if without_roles(parts[depth - 1])]
        last = next((depth for depth in telling if below[parts[:depth]] == 1), len(parts))
        paths.append([root, "_".join(parts[depth - 1] for depth in telling if depth <= last) or root])
    return distinct_names(paths)
