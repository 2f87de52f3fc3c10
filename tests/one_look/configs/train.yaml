# The prostate with one 2D look at the middle 160 mm.
extends: base/configs/train.yaml
run: {_target_: pflfe.bundle.train}

task:
  name: prostate
  kind: volume
  classes:
    - name: prostate
      snomed: "41216001"
      aliases: [gland, prostate gland, whole gland, whole prostate, peripheral zone, transition zone,
                central gland, central zone, pz, tz, cg, cz, wg]
  series: {modality: MR, plane: axial, weighting: T2}

paste_boxes: true
rounds: 50
steps_per_round: 20
site_weights: equal
cpu_bfloat16: true
loss: {_target_: pflfe.networks.DiceCrossEntropy}

architecture: unet
encoder: plain
widths: [16, 32, 48, 64, 96, 160]
first_stride: 2
norm: batch
neighbours: 1
network_def:
  _target_: pflfe.networks.build_network
  architecture: "@architecture"
  encoder: "@encoder"
  in_channels: $(2 * @neighbours + 1) * len(@task.get("channels") or [1])
  classes: $len(@task::classes)
  widths: "@widths"
  first_stride: "@first_stride"
  norm: "@norm"

image_size: 384
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.ToSlices, plane: axial}
    - {_target_: transforms.CentreCrop, field_mm: 160}
    - {_target_: transforms.Standardise, percentile: 99}
    - {_target_: transforms.PadToSquare, field_mm: 160}
    - {_target_: transforms.Resize, size: "@image_size"}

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

mirror: horizontal
inferer: {_target_: pflfe.networks.NeighbourInferer, neighbours: "@neighbours", mirror: "@mirror"}
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.Threshold, level: 0.5}
    - {_target_: transforms.KeepLargest}

measurements: {_target_: pflfe.clinic.measures.Prostate, plausible_ml: [10, 350]}
checks: {_target_: pflfe.clinic.trust.Checks, min_confidence: null, max_distance: 1.6, fine_pixel_mm: 1.6}
