# It outlines far fewer healthy frames, and misses more small polyps: see docs/results.md.
# The two likeliest regions get a second look. Crops that miss the polyp, and reflections, are healthy examples.
closer_look: {_target_: transforms.CloserLook, margin: 2.5, candidates: 2}
batch_size: 6
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: true, empty_weight: 0.3}
augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomReflection, prob: 0.15}
    - {_target_: transforms.RandomColourJitter, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0.03, prob: 0.8}
    - {_target_: transforms.RandomGrey, prob: 0.05}
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomFlip, direction: vertical}
    - {_target_: transforms.RandomAffine, degrees: 90, zoom: 1.4, shift: 0.1, prob: 0.8}
