# The grayscale pipeline of the pFLFE paper and nothing else, in one 2D look: resize to 384, flip, blur, flip.
# The paper gives no intensity scale, probabilities or widths; those are ours (docs/method.md).
algorithm: pflfe
image_size: 384
widths: [32, 64, 128, 256, 512]
first_stride: 1
neighbours: 0
patch_size: null
closer_look: null
rounds: 200
batch_size: 8
loss: {_target_: pflfe.networks.DiceCrossEntropy}
site_weights: images
learning_rate: 0.001
optimizer: {_target_: torch.optim.AdamW, _mode_: callable, weight_decay: 0.01, fused: true}
mirror: none
inferer: {_target_: pflfe.networks.NeighbourInferer, neighbours: "@neighbours", mirror: "@mirror"}
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices, plane: axial}
    - {_target_: transforms.Standardise, percentile: 99}
    - {_target_: transforms.Resize, size: "@image_size"}
augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomBlur, min_sigma: 0.1, max_sigma: 2.0, prob: 0.5}
    - {_target_: transforms.RandomFlip, direction: vertical}
postprocessing: {_target_: transforms.Threshold, level: 0.5}
