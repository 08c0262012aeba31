"""Dividing a cohort by patient, so that each part has its share of light and heavy disease."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from medrot.errors import InputError
from medrot.io.cohort import Case, split_fold

FOLDS = 4


class Split(NamedTuple):
    """No patient is in two of these."""

    fold: int | None
    training: list[Case]
    validation: list[Case]
    held_out: list[Case]


def _ranked[C: Case](cases: Sequence[C], burden: Mapping[str, float], random: np.random.Generator) -> list[list[C]]:
    """Each patient's cases, from the heaviest mean burden down. Ties fall by chance, and not by the table's order."""
    patients = defaultdict(list)
    for case in cases:
        patients[case.patient.casefold()].append(case)
    shuffled = [patients[name] for name in random.permutation(sorted(patients))]
    return sorted(shuffled, key=lambda own: -np.mean([burden[case.name] for case in own]))


def with_folds[C: Case](cases: Sequence[C], burden: Mapping[str, float], seed: int) -> list[C]:
    """The table's own folds, or else four: each next four patients by ``burden`` go to different folds."""
    if given := {case.fold for case in cases} - {None}:
        if unassigned := [case.name for case in cases if case.fold is None]:
            raise InputError(f"case {unassigned[0]} has no fold; give every case one, or none")
        if len(given) < 2:
            raise InputError("every case is in one fold; cross-validation needs two or more, or no fold column")
        return list(cases)
    random = np.random.default_rng(seed)
    patients, sizes, folds = _ranked(cases, burden, random), np.zeros(FOLDS), dict[str, int]()
    if len(patients) < FOLDS:
        raise InputError(f"{FOLDS} folds need at least {FOLDS} patients, and the table has {len(patients)}")
    for group in batched(patients, FOLDS, strict=False):
        largest = sorted(group, key=len, reverse=True)
        for own, fold in zip(largest, np.argsort(sizes + random.random(FOLDS)).tolist(), strict=False):
            sizes[fold] += len(own)
            folds |= {case.name: fold for case in own}
    return [replace(case, fold=folds[case.name]) for case in cases]


def split(cases: Sequence[Case], fold: int | None, share: float, burden: Mapping[str, float], seed: int) -> Split:
    """Hold out ``fold``, and validate on ``share`` of the other patients, spread evenly over their ``burden``."""
    rest, held_out = (list(cases), []) if fold is None else split_fold(cases, fold)
    random = np.random.default_rng([seed, fold or 0])
    patients = _ranked(rest, burden, random) if share else []
    count = min(max(round(share * len(patients)), 1), len(patients) - 1)
    if share and count < 1:
        raise InputError("one patient cannot both train and validate; add patients, or give --validation 0")
    places = ((np.arange(count) + random.random()) * len(patients) / max(count, 1)).astype(int).tolist()
    if places and not any(burden[case.name] > 0 for own in patients[1:] for case in own):
        places[0] = max(places[0], 1)  # the only patient with disease is needed for training
    chosen = {case.name for place in places for case in patients[place]}
    training, validation = ([case for case in rest if (case.name in chosen) == side] for side in (False, True))
    return Split(fold, training, validation, held_out)
