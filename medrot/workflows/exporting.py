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
    stages = {"": last} | ({"first_stage/": first} if (first := last.first_stage()) else {})
    networks = {place: [member.network() for member in stage.members()] for place, stage in stages.items()}
    stems = {
        place: [f"{place}model{f'_{number}' if own[1:] else ''}" for number in range(len(own))]
        for place, own in networks.items()
    }
    files = [f"{stem}{suffix}" for own in stems.values() for stem in own for suffix in SUFFIXES]
    fingerprint = [stage.fingerprint() for stage in last.stages()]
    earlier = read_json(folder / RECORD).get("fingerprint") if (folder / RECORD).is_file() else None
    if earlier != fingerprint:
        check_free(folder, (RECORD, *files), "is not an export of these weights")
    record: dict[str, Any] = {"format": FORMAT, "medrot": __version__, "fingerprint": fingerprint}
    write_json(make_folder(folder) / RECORD, record)  # so that a stopped export can be repeated
    for place, stage in stages.items():
        formats = stage.metadata["network_data_format"]
        image, config = formats["inputs"]["image"], stage.members()[0].config
        log.info("exporting %s", stage.name)
        export_networks(
            networks[place], image["num_channels"], image["spatial_shape"], [folder / s for s in stems[place]]
        )
        described = {"bundle": stage.name, "networks": stems[place], **formats, "config": config}
        record["stages"] = [described, *record.get("stages", ())]
    write_json(folder / RECORD, record)
    log.info("%d files -> %s", len(files), folder)
    return [folder / file for file in files]
