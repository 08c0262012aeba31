"""A shipped bundle's weights, through literal layers and stock MONAI transforms, inferers and inversion.

``python -m benchmarks.stock_segment BUNDLE SCAN OUT``. The bundle's own rules clean the mask.
"""

import sys

import numpy as np
import torch
from monai import transforms as T
from monai.data import MetaTensor
from monai.inferers import SliceInferer, SlidingWindowInferer

from benchmarks.literal import written_literally
from medrot.inference import Bundle


class Coarsen(T.Compose):
    """Smooths, and resamples onto a centred grid. The Gaussian is as wide as medrot's mean over a voxel."""

    def __init__(self, image: MetaTensor, spacing_mm: list[float]) -> None:
        step, shape = np.divide(spacing_mm, image.pixdim.numpy()), np.array(image.shape[1:])
        self.size, scale = np.ceil(shape / step - 0.01).astype(int), np.diag([*step, 1])
        scale[:3, 3] = (shape - 1 - step * (self.size - 1)) / 2
        self.affine, self.resample = image.affine @ torch.from_numpy(scale), T.SpatialResample(dtype=torch.float32)
        self.smooth = T.GaussianSmooth(np.sqrt(np.maximum(step**2 - 1, 1e-3) / 12).tolist(), approx="scalespace")

    def __call__(self, image: MetaTensor) -> MetaTensor:
        return self.resample(self.smooth(image), self.affine, self.size)


def _clipped(image: MetaTensor, config: dict) -> MetaTensor:
    return T.ScaleIntensityRange(*config["window_hu"], 0.0, 1.0, clip=True)(image)


def _like(data: torch.Tensor, image: MetaTensor) -> MetaTensor:
    return MetaTensor(data, meta=image.meta, applied_operations=list(image.applied_operations))


def _slice_logits(image: MetaTensor, bundle: Bundle) -> torch.Tensor:
    count = image.shape[3]
    near = (torch.arange(count) + torch.tensor(bundle.config["neighbours"])[:, None]).clamp(0, count - 1)
    stacks = image.as_tensor()[0][..., near].permute(2, 0, 1, 3)
    inferer = SliceInferer(spatial_dim=2, roi_size=image.shape[1:3], sw_batch_size=4)
    return inferer(stacks[None], written_literally(bundle.network()))[0]


def liver_mask(scan: MetaTensor, bundle: Bundle) -> MetaTensor:
    coarsen = Coarsen(scan, bundle.config["spacing_mm"])
    image = coarsen(_clipped(scan, bundle.config))
    rule = bundle.build("postprocessing")[0].transforms[1]
    liver = rule.cleaned(_slice_logits(image, bundle)[0].sigmoid().numpy(), image.affine.numpy())
    return coarsen.resample.inverse(_like(torch.from_numpy(liver)[None], image)) > 0.5


def liver_lesion(scan: MetaTensor, bundle: Bundle) -> MetaTensor:
    first = liver_mask(scan, bundle.first_stage())
    margin = np.ceil(25 / scan.pixdim.numpy() - 1e-3).astype(int).tolist()
    crop = T.CropForegroundd(["image", "organ"], "organ", margin=margin, allow_smaller=True)
    part = crop({"image": scan, "organ": first})
    coarsen = Coarsen(part["image"], bundle.config["spacing_mm"])
    image, organ = coarsen(_clipped(part["image"], bundle.config)), coarsen(part["organ"].float())
    image = image / max(np.percentile(image[organ >= 0.5], 70), 0.4)
    rule, logits = bundle.build("postprocessing")[0].transforms[0], _like(_slice_logits(image, bundle), image)
    found = coarsen.resample.inverse(rule({"pred": logits, "image": image, "organ": organ})["pred"])
    return crop.cropper.inverse(_like(((found[0] + found[1] > 0.5) * (1 + (found[1] > found[0])))[None].byte(), found))


def kidney_rescap(scan: MetaTensor, bundle: Bundle) -> MetaTensor:
    coarsen, own = Coarsen(scan, bundle.config["spacing_mm"]), bundle.config["inferer"]
    image = coarsen(_clipped(scan, bundle.config))
    window = [*own["roi_size"][:2], bundle.config["slices"]]
    inferer = SlidingWindowInferer(window, 1, own["overlap"], "gaussian", own["sigma_scale"], own["padding_mode"])
    background = inferer(image.as_tensor()[None], written_literally(bundle.network()))[0].softmax(0)[:1]
    mask = coarsen.resample.inverse(_like(1 - background, image)) > 0.5
    return bundle.build("postprocessing")[0].transforms[2]({"pred": mask.byte()})["pred"]


if __name__ == "__main__":
    name, file, out = sys.argv[1:]
    orient = T.Orientation("RAS", labels=None)
    scan = orient(T.LoadImage(ensure_channel_first=True)(file))
    with torch.no_grad():
        mask = globals()[name](scan, Bundle.open(name))
    T.SaveImage(output_dtype=np.uint8, resample=False)(orient.inverse(_like(mask.as_tensor(), scan)), filename=out)
