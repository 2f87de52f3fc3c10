# Stronger augmentation, laid over the prostate's cpu preset. See docs/results.md.
augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomAffine, degrees: 15, zoom: 1.4, shift: 0.08}
    - {_target_: benchmarks.study.stronger.RandomTissue, shift: 0.8, prob: 0.5}
    - {_target_: benchmarks.study.stronger.RandomCurve, contrast: 8, prob: 0.5}
    - {_target_: transforms.RandomBiasField, strength: 1.2, prob: 0.5}
    - {_target_: transforms.RandomGamma, gamma: 1.5, prob: 0.3}
    - {_target_: transforms.RandomIntensity, scale: 0.25, shift: 0.25}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomNoise, std: 0.15, prob: 0.2}
