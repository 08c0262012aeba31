"""The bundles that a training involves: a recipe's stages, and trained ones that it builds on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from medrot.errors import InputError
from medrot.io.files import PathLike

if TYPE_CHECKING:
    from medrot.inference import Bundle

#: Settings that reach a cascade's first stage too. Any other does so as ``first_stage.KEY``.
BOTH_STAGES = ("epochs", "steps_per_epoch", "seed")
_PREFIX = "first_stage."


def open_stages(
    bundle: PathLike | Bundle, recipe: str, settings: Mapping[str, Any], first_stage: PathLike | None
) -> tuple[list[Bundle], Bundle | None]:
    """The bundles to train, last stage first, and a trained first stage to copy."""
    from medrot.inference import Bundle
    from medrot.training.run_folder import ARGUMENTS

    if misplaced := [key for key in settings if key.removeprefix(_PREFIX) in ARGUMENTS]:
        raise InputError(f"{misplaced[0]} is not a setting of the recipe; give it as an option of its own")
    if not isinstance(bundle, Bundle):
        bundle = Bundle.open(bundle, ["train.json"])
        recipes = ["default", *sorted(file.stem for file in bundle.root.glob("configs/*.yaml"))]
        names = [recipe] if recipe in recipes else recipe.split("+")
        if not set(names) <= set(recipes):
            raise InputError(f"{bundle.name} has no recipe {recipe!r}, only {', '.join(recipes)}")
        bundle = Bundle.open(bundle.root, ["train.json", *(f"{name}.yaml" for name in names if name != "default")])
    own = {key.removeprefix(_PREFIX): value for key, value in settings.items() if key.startswith(_PREFIX)}
    last = bundle.members()[0].with_settings({k: value for k, value in settings.items() if not k.startswith(_PREFIX)})
    first = last.first_stage(["train.json"])
    if first is None:
        if own or first_stage is not None:
            raise InputError(f"{last.name} has no first stage")
        return [last], None
    if first_stage is None:
        shared = {key: settings[key] for key in BOTH_STAGES if key in settings}
        return [last, first.members()[0].with_settings(shared | own)], None
    given = Bundle.open(first_stage)
    if own or given.name != first.name:
        raise InputError(f"{first_stage}: the first stage must be a trained {first.name}, and takes no settings")
    given.network()
    return [last], given


def of_fold(trained: Bundle, fold: int | None) -> Bundle:
    """Of an ensemble, the member that left ``fold`` out, or else the first."""
    members = trained.members()
    return next((member for member in members if member.record().get("fold") == fold), members[0])
