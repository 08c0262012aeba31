# Katzmann et al. (2019), Table 5 and Appendix A.2. Laid over inference.json and train.json.
window_hu: null  # the paper does not clip
spacing_mm: 1.0
neighbours: [0]
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: medrot.inference.FirstStaged, bundle_root: "@bundle_root", first_stage: "@first_stage"}
    - _target_: medrot.transforms.Resampled
      keys: [image, organ, label]
      spacing_mm: "@spacing_mm"
      mode: [cubic, label, label]
      allow_missing_keys: true
    - {_target_: medrot.transforms.PadOrCropd, keys: [image, organ, label], size: 512, allow_missing_keys: true}
    - {_target_: medrot.transforms.ResizeSlicesd, keys: [image, organ, label], size: 256, allow_missing_keys: true}
    - {_target_: medrot.transforms.MaskLiverd, keys: image, mask_key: organ}
    - {_target_: medrot.transforms.EqualizeHistogramd, keys: image, mask_key: organ, per_slice: true}
network_def:
  _target_: medrot.networks.HybridUNet
  in_channels: $len(@neighbours)
  out_channels: 1
  widths: [4, 16, 32, 64]
  hybrid: true
  normalize_output: true
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: Activationsd, keys: pred, sigmoid: true}
    - {_target_: medrot.inference.ToScanGridd, threshold: 0.5}
    - {_target_: medrot.inference.AddLesionsd}
target: lesion
patch_size: null  # whole slices
sampler:
  _target_: medrot.training.SliceSampler
  shares: {target_slice: 1}
  neighbours: "@neighbours"
  augmentation: {_target_: Compose, transforms: []}
validation_score: auc
loss: {_target_: torch.nn.BCEWithLogitsLoss}

# The paper gives no optimizer, batch size or length. It used Keras, whose default Adam this is.
optimizer: {_target_: torch.optim.Adam, params: "$@network_def.parameters()", lr: "@learning_rate"}
learning_rate: 0.001
cosine_decay: false
batch_size: 8
epochs: 50
