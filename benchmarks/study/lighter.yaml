# The lighter recipe of docs/results.md, laid over the prostate's cpu preset.
projector_weight: 0
correction_memory: 0
augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomAffine, degrees: 15, zoom: 1.3, shift: 0.08}
    - {_target_: transforms.RandomBiasField, strength: 0.5, prob: 0.3}
    - {_target_: transforms.RandomGamma, gamma: 1.5, prob: 0.3}
    - {_target_: transforms.RandomIntensity, scale: 0.25, shift: 0.25}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomNoise, std: 0.15, prob: 0.2}
