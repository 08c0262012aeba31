"""A MONAI bundle on disk: merging its configs, and building what they name."""

import difflib
import itertools
import json
import re
import sys
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ComponentLocator, ConfigParser
from monai.utils import ensure_tuple

from medrot.errors import InputError
from medrot.io.bundles import SHIPPED as SHIPPED
from medrot.io.bundles import find_bundle, first_stage_folder, task_of
from medrot.io.files import PathLike, file_hash, read_json, value_hash

FORMAT = 1
WEIGHTS, RECORD = Path("models/model.pt"), Path("training.json")
PIPELINE = ("preprocessing", "network_def", "inferer", "postprocessing")


def _kind(value: Any) -> str:
    kinds = {bool: "true or false", int: "a number", float: "a number", list: "a list", dict: "a mapping"}
    return kinds.get(type(value), "text")


@cache
def _locator(modules: int) -> ComponentLocator:
    """Finds MONAI's classes by their short names. It searches every module, so one serves until more are loaded."""
    return ComponentLocator()


class _Mean(torch.nn.ModuleList):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.stack([network(inputs) for network in self]).mean(0)


@dataclass(frozen=True)
class Bundle:
    """A bundle's folder and its merged, unparsed config. Configs can run code: open only bundles that you trust."""

    root: Path
    config: dict[str, Any]
    metadata: dict[str, Any]

    @classmethod
    def open(cls, name: PathLike, overlays: Sequence[str] = ()) -> Bundle:
        """Read ``configs/inference.json`` with the named files of that folder laid over it."""
        root = find_bundle(name)
        metadata = read_json(root / "configs/metadata.json")
        if metadata.get("medrot_format") != FORMAT:
            raise InputError(
                f"{root}: bundle format {metadata.get('medrot_format')} is not the format {FORMAT} that this version "
                "reads; it is from a newer medrot, or is not a medrot bundle"
            )
        files = [root / "configs" / file for file in ("inference.json", *overlays)]
        try:
            return cls(root, ConfigParser.load_config_files(files), metadata)
        except (OSError, ValueError) as error:
            raise InputError(f"{root}: a config cannot be read ({error})") from error

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def task(self) -> str:
        return task_of(self.metadata)

    @property
    def labels(self) -> dict[int, str]:
        """The values in its masks, and their names."""
        return {int(value): name for value, name in self.config.get("labels", self.metadata["labels"]).items()}

    def targets(self) -> list[list[int]]:
        """The label values of each region that it learns. Each lies inside the one before."""
        names, regions = ensure_tuple(self.config["target"]), self.config["regions"]
        if not set(names) <= set(regions):
            raise InputError(f"the target of {self.name} must be one of its regions: {', '.join(regions)}")
        if any(not set(regions[inner]) < set(regions[outer]) for outer, inner in itertools.pairwise(names)):
            raise InputError(f"each target of {self.name} must lie inside the one before it")
        return [regions[name] for name in names]

    def with_settings(self, settings: Mapping[str, Any]) -> Bundle:
        """A copy with config values replaced. Nested keys are joined by dots; a key must exist and keep its kind."""
        parser = ConfigParser(deepcopy(self.config))
        for key, value in json.loads(json.dumps(settings)).items():
            path = re.sub(r"\.|#", "::", key)
            try:
                old = parser[path]
            except KeyError, IndexError, ValueError:
                close = difflib.get_close_matches(key, self.config, 1)
                hint = f"did you mean {close[0]}?" if close else f"see {self.root / 'configs'}"
                raise InputError(f"{self.name} has no setting {key!r}; {hint}") from None
            if _kind(old) != "text" and _kind(value) != _kind(old):
                raise InputError(f"setting {key} must be {_kind(old)}, like {json.dumps(old)}; got {value!r}")
            parser[path] = value
        return replace(self, config=parser.get())

    def build(self, *keys: str) -> list[Any]:
        """The objects that the config defines under ``keys``."""
        parser = ConfigParser({**deepcopy(self.config), "bundle_root": str(self.root)})
        parser.locator = _locator(sum(name.startswith("monai") for name in list(sys.modules)))
        try:
            return [parser.get_parsed_content(key) for key in keys]
        except Exception as error:
            cause: BaseException = error
            while cause.__cause__:
                cause = cause.__cause__
            raise InputError(f"{self.root}: the config cannot be built: {cause}") from error

    def settings_hash(self, *keys: str) -> str:
        """Identifies the config under ``keys`` with all that it refers to, apart from where bundles are kept."""
        used: dict[str, Any] = {}
        waiting = list(keys)
        while waiting:
            if (key := waiting.pop()) in self.config and key not in (*used, "bundle_root", "first_stage"):
                used[key] = self.config[key]
                waiting += re.findall(r"[@%](\w+)", json.dumps(used[key]))
        return value_hash(used)

    def members(self) -> list[Bundle]:
        """Itself, or for a cross-validation's ensemble each fold: this config with that folder's weights."""
        shared = {key: value for key, value in self.config.items() if key != "members"}
        return [replace(self, root=self.root / name, config=shared) for name in self.config.get("members", ())] or [
            self
        ]

    def first_stage(self, overlays: Sequence[str] = ()) -> Bundle | None:
        """The bundle that finds the organ for this one. Where each member has its own, their ensemble."""
        if not (name := self.config.get("first_stage")):
            return None
        folders = list(dict.fromkeys(str(first_stage_folder(member.root, name)) for member in self.members()))
        first = Bundle.open(Path(folders[0]), overlays)
        return replace(first, config=first.config | {"members": folders}) if folders[1:] else first

    def stages(self) -> list[Bundle]:
        """Its members, then those of the bundles that run before it."""
        first = self.first_stage()
        return [*self.members(), *(first.stages() if first else [])]

    def weights(self) -> Path:
        """The trained weights' file."""
        if not (self.root / WEIGHTS).is_file():
            raise InputError(
                f"{self.root}: has no trained weights. Run `medrot train COHORT --bundle {self.name} -o RUN`, "
                "adding --resume if this is a run that was stopped"
            )
        return self.root / WEIGHTS

    def network(self) -> torch.nn.Module:
        """The trained network, ready for inference. An ensemble's gives the mean of its members' logits."""
        if "members" in self.config:
            return _Mean(member.network() for member in self.members()).eval()
        path = self.weights()
        (network,) = self.build("network_def")
        try:
            network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True), strict=True)
        except Exception as error:  # unpickling junk can raise nearly anything
            detail = " ".join(str(error).split())[:200]
            raise InputError(f"{path}: damaged, or not the weights of this bundle's network ({detail})") from error
        return network.eval()

    def fingerprint(self) -> str:
        """Identifies this stage's weights and pipeline."""
        return value_hash([self.settings_hash(*PIPELINE), file_hash(self.weights())])

    def record(self) -> dict[str, Any]:
        """``training.json``; empty if there is none."""
        return read_json(self.root / RECORD) if (self.root / RECORD).is_file() else {}

    def training_scans(self) -> set[str]:
        """Content hashes of the scans that this stage's weights were trained or chosen on."""
        record = self.record()
        return {scan for key in ("scans", "validation_scans", "inherited_scans") for scan in record.get(key, ())}
