# Polyps in colonoscopy frames: our recipe at 256 pixels. cpu.yaml and paper.yaml are laid over this file.
# Every key is explained in docs/training.md.
dataset_dir: null
output_dir: null

# Read by `pflfe prep` without MONAI, so plain values only.
task:
  name: polyp
  kind: picture
  classes:
    - {name: polyp, snomed: "68496003"}
  # As CVC-ColonDB and ETIS are published: p7 is the mask of 7, and cp7 a contour.
  mask_prefix: p
  ignored_prefix: cp

# The federation
algorithm: pflfe_plus
rounds: 150
steps_per_round: 20
batch_size: 8
learning_rate: 0.005
encoder_rate_factor: 0.15  # the encoder is pretrained, and the decoder has everything to learn
site_weights: images
enhance_learning_rate: 0.00003
tau: 0.99
validate_every: 10
fold: 0
seed: 0
device: auto
cpu_bfloat16: true
optimizer: {_target_: torch.optim.AdamW, _mode_: callable, weight_decay: 0.01, fused: true}
loss: {_target_: pflfe.networks.DiceCrossEntropy, per_image: true}

# The network. `pretrained` is a name on the Hugging Face hub, or a local file.
architecture: unet
encoder: resnet18
pretrained: timm/resnet18.a1_in1k
widths: [16, 32, 64, 128]
first_stride: 1
norm: batch
network_def:
  _target_: pflfe.networks.build_network
  architecture: "@architecture"
  encoder: "@encoder"
  in_channels: 3
  classes: $len(@task::classes)
  widths: "@widths"
  first_stride: "@first_stride"
  norm: "@norm"

# From the picture to the network, in training and in inference alike
image_size: 256
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices}
    - {_target_: transforms.Resize, size: "@image_size"}

augmentation:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.RandomColourJitter, brightness: 0.3, contrast: 0.3, saturation: 0.2, hue: 0.03, prob: 0.8}
    - {_target_: transforms.RandomGrey, prob: 0.05}
    - {_target_: transforms.RandomFlip, direction: horizontal}
    - {_target_: transforms.RandomBlur, max_sigma: $@image_size / 128, prob: 0.2}
    - {_target_: transforms.RandomFlip, direction: vertical}
    - {_target_: transforms.RandomAffine, degrees: 90, zoom: 1.4, shift: 0.1, prob: 0.8}

# From the network back to the picture. A frame may show several polyps, so every part is kept.
mirror: both
inferer: {_target_: pflfe.networks.SliceInferer, mirror: "@mirror"}
postprocessing: {_target_: transforms.Threshold, level: 0.5}

# What a result says, and when it is flagged
measurements: {_target_: pflfe.clinic.measures.Polyps}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: 0.8, max_distance: 2.5}

run: {_target_: pflfe.bundle.train}
