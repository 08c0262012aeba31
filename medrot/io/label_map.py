"""A user's own label values or structure names, mapped to a bundle's labels."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

from medrot.errors import InputError

#: From a value, a name, or a name with ``*`` for any text, to a label value. 0 leaves the structure out.
type LabelMap = Mapping[Any, int]
LESION_WORDS = ("lesion", "lesions", "tumour", "tumor", "tumours", "tumors", "neoplasm", "cancer")


def _plain(name: object) -> str:
    """Letter case, spaces, hyphens and underscores make no difference."""
    return re.sub(r"[\s_-]+", " ", str(name)).strip().casefold()


def parse_label_map(text: str) -> dict[str, str]:
    """``Liver=1; GTV*=lesion`` as a dictionary. Commas separate too, where each part has its own ``=``."""
    pairs: dict[str, str] = {}
    for entry in filter(str.strip, text.split(";")):
        parts = [part for part in entry.split(",") if part.strip()]
        for part in parts if all("=" in part for part in parts) else [entry]:
            name, _, target = (side.strip() for side in part.rpartition("="))
            if not name or not target:
                raise InputError(f"a label map is NAME=LABEL or VALUE=LABEL, such as Liver=1; got {part.strip()!r}")
            if pairs.setdefault(name, target) != target:
                raise InputError(f"the label map gives {name} twice")
    return pairs


def format_label_map(label_map: LabelMap | None) -> str:
    """As ``parse_label_map`` reads it."""
    return "; ".join(f"{name}={value}" for name, value in (label_map or {}).items())


def numbered(label_map: str | Mapping[Any, Any], labels: Mapping[Any, str] | None = None) -> dict[str, int]:
    """A map whose targets are numbers or, given a bundle's ``labels``, names of those: with numbers only."""
    values = {"background": 0} | {_plain(name): int(value) for value, name in (labels or {}).items()}
    result = {}
    for name, target in (parse_label_map(label_map) if isinstance(label_map, str) else label_map).items():
        value = int(target) if str(target).isdecimal() else values.get(_plain(target))
        if value is None or value >= 2**15:
            known = f" or one of {', '.join(values)}" if labels else ""
            raise InputError(f"the label map sends {name} to {target!r}; give a whole number from 0 to 32767{known}")
        result[str(name)] = value
    return result


def by_name(labels: Mapping[Any, str]) -> dict[str, int]:
    """The map from a bundle's own label names, and the other plain words for a lesion."""
    names = {_plain(name): int(value) for value, name in labels.items()}
    lesion = next((names[word] for word in LESION_WORDS if word in names), None)
    organs = ["", *(f"{name} " for name in names if name not in LESION_WORDS)]
    return {organ + word: lesion for organ in organs for word in LESION_WORDS if lesion} | names


def assign(names: Mapping[int, str], label_map: LabelMap, title: str | None = None) -> dict[int, int]:
    """The label of each structure, given by its number and any name. Every structure must have one.

    A name wins over a number, and a number over a pattern; of two patterns, the longer wins.
    """
    exact = {_plain(key): value for key, value in numbered(label_map).items()}
    patterns = sorted((key for key in exact if "*" in key), key=len, reverse=True)
    values, left = {}, []
    for number, name in names.items():
        fits = [key for key in patterns if fnmatchcase(_plain(name or number), re.sub(r"([?\[])", r"[\1]", key))]
        if key := next((key for key in (_plain(name), str(number), *fits) if key and key in exact), None):
            values[number] = exact[key]
        else:
            left.append(f"{name} ({number})" if name else str(number))
    if left:
        title = title or f"the label map ({format_label_map(label_map)})"
        raise InputError(
            f"holds {', '.join(left[:20])}{', ...' * (len(left) > 20)}, which {title} does not name. "
            "Give each a label, as --label-map 'NAME=1', and leave out the rest with --label-map '*=0'"
        )
    return values
