# One look at each frame. It is twice as quick on a new one, and outlines about half of all healthy frames.
closer_look: null
batch_size: 4
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: true}
augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomColourJitter, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0.03, prob: 0.8}
    - {_target_: transforms.RandomGrey, prob: 0.05}
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomFlip, direction: vertical}
    - {_target_: transforms.RandomAffine, degrees: 90, zoom: 1.4, shift: 0.1, prob: 0.8}
