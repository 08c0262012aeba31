# Katzmann et al. (2019), Table 4 and Appendix A.1. Laid over inference.json and train.json.
window_hu: null  # the paper does not clip
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: medrot.transforms.EqualizeHistogramd, keys: image, mask_key: mask, per_slice: true}
network_def: {_target_: medrot.networks.TwoLaneNet, hybrid: true, shared: false}
augmentation: {_target_: Compose, transforms: []}

# The paper gives no optimizer, batch size or length. It used Keras, whose default Adam this is.
optimizer: {_target_: torch.optim.Adam, params: "$@network_def.parameters()", lr: "@learning_rate"}
learning_rate: 0.001
cosine_decay: false
