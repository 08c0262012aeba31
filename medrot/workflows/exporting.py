"""``medrot export``."""

from pathlib import Path
from typing import Any

from medrot import __version__
from medrot._importing import importing_monai
from medrot.io.bundles import find_bundle
from medrot.io.files import PathLike, check_free, make_folder, read_json, write_json
from medrot.progress import log

FORMAT, RECORD = 1, "export.json"


def export(bundle: PathLike, out: PathLike) -> list[Path]:
    """Write each network of a bundle as a ``torch.export`` and an ONNX file, which run without medrot. Gives the files.

    They take a preprocessed batch and return logits. ``out/export.json`` lists them, with their formats and the
    pipeline around them. A cascade's first stage goes into ``out/first_stage``.
    """
    root, folder = find_bundle(bundle), Path(out)
    with importing_monai():
        from medrot.inference import Bundle
        from medrot.networks.exporting import SUFFIXES, export_networks

    last = Bundle.open(root)
    stages = []
    for place, stage in (("", last), ("first_stage/", last.first_stage())):
        if stage:
            networks = [member.network() for member in stage.members()]
            stems = [f"{place}model{f'_{number}' if networks[1:] else ''}" for number in range(len(networks))]
            stages.append((stage, networks, stems))
    files = [f"{stem}{suffix}" for *_, stems in stages for stem in stems for suffix in SUFFIXES]
    fingerprint = [stage.fingerprint() for stage in last.stages()]
    earlier = read_json(folder / RECORD).get("fingerprint") if (folder / RECORD).is_file() else None
    if earlier != fingerprint:
        check_free(folder, (RECORD, *files), "is not an export of these weights")
    record: dict[str, Any] = {"format": FORMAT, "medrot": __version__, "fingerprint": fingerprint}
    write_json(make_folder(folder) / RECORD, record)  # so that a stopped export can be repeated
    for stage, networks, stems in stages:
        formats = stage.metadata["network_data_format"]
        image, config = formats["inputs"]["image"], stage.members()[0].config
        log.info("exporting %s", stage.name)
        export_networks(networks, image["num_channels"], image["spatial_shape"], [folder / stem for stem in stems])
        described = {"bundle": stage.name, "networks": stems, **formats, "config": config}
        record["stages"] = [described, *record.get("stages", ())]
    write_json(folder / RECORD, record)
    log.info("%d files -> %s", len(files), folder)
    return [folder / file for file in files]
