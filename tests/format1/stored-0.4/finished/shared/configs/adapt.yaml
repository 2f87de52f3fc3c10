dataset_dir: null
output_dir: null
task:
  name: prostate
  kind: volume
  classes:
  - name: prostate
    snomed: '41216001'
    aliases:
    - gland
    - prostate gland
    - whole gland
    - whole prostate
    - peripheral zone
    - transition zone
    - central gland
    - central zone
    - pz
    - tz
    - cg
    - cz
    - wg
  series:
    modality: MR
    plane: axial
    weighting: T2
algorithm: adapt
rounds: 10
steps_per_round: 10
batch_size: 4
learning_rate: 0.02
site_weights: equal
validate_every: 10
seed: 0
cpu_bfloat16: false
optimizer:
  _target_: pflfe.networks.Muon
  _mode_: callable
  weight_decay: 0.01
  fused: true
loss:
  _target_: pflfe.networks.DiceCrossEntropy
decay_power: 0.9
schedule:
  _target_: pflfe.networks.PolynomialDecay
  power: '@decay_power'
enhance_learning_rate: 0.0001
tau: 0.99
projector_width: 512
architecture: unet
encoder: plain
widths:
- 4
- 8
- 16
first_stride: 2
norm: batch
neighbours: 1
network_def:
  _target_: pflfe.networks.build_network
  architecture: '@architecture'
  encoder: '@encoder'
  in_channels: $(2 * @neighbours + 1) * len(@task.get("channels") or [1])
  classes: $len(@task::classes)
  widths: '@widths'
  first_stride: '@first_stride'
  norm: '@norm'
image_size: 32
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
  - _target_: transforms.ToSlices
    plane: axial
  - _target_: transforms.CentreCrop
    field_mm: 160.0
  - _target_: transforms.Standardise
    percentile: 99.0
  - _target_: transforms.PadToSquare
    field_mm: 160.0
  - _target_: transforms.Resize
    size: '@image_size'
augmentation:
  _target_: monai.transforms.Compose
  transforms:
  - _target_: transforms.RandomFlip
    direction: horizontal
  - _target_: transforms.RandomAffine
    degrees: 15.0
    zoom: 1.3
    shift: 0.08
  - _target_: transforms.RandomBiasField
    strength: 0.5
    prob: 0.3
  - _target_: transforms.RandomGamma
    gamma: 1.5
    prob: 0.3
  - _target_: transforms.RandomIntensity
    scale: 0.25
    shift: 0.25
  - _target_: transforms.RandomBlur
    max_sigma: $@image_size / 128
    prob: 0.2
  - _target_: transforms.RandomNoise
    std: 0.15
    prob: 0.2
mirror: horizontal
inferer:
  _target_: pflfe.networks.NeighbourInferer
  neighbours: '@neighbours'
  mirror: '@mirror'
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
  - _target_: transforms.Threshold
    level: 0.5
  - _target_: transforms.KeepLargest
measurements:
  _target_: pflfe.clinic.measures.Prostate
  plausible_ml:
  - 10.0
  - 350.0
checks:
  _target_: pflfe.clinic.trust.Checks
  min_confidence: null
  max_distance: 1.6
  fine_pixel_mm: 1.6
federation:
  _target_: pflfe.workflow.FederatedTraining
  task: '@task'
  seed: '@seed'
  cpu_bfloat16: '@cpu_bfloat16'
  algorithm: '@algorithm'
  rounds: '@rounds'
  steps_per_round: '@steps_per_round'
  batch_size: '@batch_size'
  site_weights: '@site_weights'
  validate_every: '@validate_every'
  network: '@network_def'
  neighbours: '@neighbours'
  preprocessing: '@preprocessing'
  augmentation: '@augmentation'
  loss: '@loss'
  optimizer: '@optimizer'
  learning_rate: '@learning_rate'
  schedule: '@schedule'
  enhance_learning_rate: '@enhance_learning_rate'
  tau: '@tau'
  mirror: '@mirror'
  inferer: '@inferer'
  postprocessing: '@postprocessing'
  measurements: '@measurements'
  checks: '@checks'
  config:
    _target_: pflfe.bundle.calling_config
  decay_power: '@decay_power'
  projector_width: '@projector_width'
  dataset_dir: '@dataset_dir'
  output_dir: '@output_dir'
  encoder_weights: '@encoder_weights'
encoder_weights: models/encoder.pt
bundle_root: null
initialize:
  _target_: pflfe.bundle.check
run:
  _target_: pflfe.bundle.run
  workflow: '@federation'
