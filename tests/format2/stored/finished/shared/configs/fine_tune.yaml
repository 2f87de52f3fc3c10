algorithm: fine_tune
batch_size: 4
encoder_rate_factor: 1.0
site_weights: equal
neighbours: 1
patch_size: $[16] + 2 * [max(@image_size // 4, 32)]
foreground_share: 0.67
start_from: '@bundle_root'
personal_layers: null
finetune_learning_rate: null
seed: 0
validate_every: 10
mixed_precision: true
learning_rate: 0.005
optimizer:
  _target_: pflfe.networks.Muon
  _mode_: callable
  weight_decay: 0.01
  fused: true
decay_power: 0.9
schedule:
  _target_: pflfe.networks.PolynomialDecay
  power: '@decay_power'
mirror: horizontal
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
federation:
  _target_: pflfe.workflow.FederatedTraining
  network: '@network_def'
  preprocessing: '@preprocessing'
  closer_look: '@closer_look'
  augmentation: '@augmentation'
  loss: '@loss'
  optimizer: '@optimizer'
  schedule: '@schedule'
  inferer: '@inferer'
  postprocessing: '@postprocessing'
  measurements: '@measurements'
  checks: '@checks'
  config:
    _target_: pflfe.bundle.calling_config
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
rounds: 3
steps_per_round: 10
loss:
  _target_: pflfe.networks.DiceCrossEntropy
  per_image: $@spatial_dims == 3
architecture: unet
encoder: plain
widths:
- 4
- 8
first_stride: 2
norm: batch
spatial_dims: $3 if @encoder == "plain" and @patch_size else 2
flat_levels: 1
network_def:
  _target_: pflfe.networks.build_network
  architecture: '@architecture'
  encoder: '@encoder'
  in_channels: $(2 * @neighbours + 1 if @spatial_dims == 2 else 1) * len(@task.get("channels")
    or [1])
  classes: $len(@task::classes)
  widths: '@widths'
  first_stride: '@first_stride'
  norm: '@norm'
  spatial_dims: '@spatial_dims'
  flat_levels: '@flat_levels'
image_size: 32
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
  - _target_: transforms.ToSlices
    plane: axial
  - _target_: transforms.DivideShading
    sigma_mm: 20.0
  - _target_: transforms.PadToSquare
    field_mm: 160.0
  - _target_: transforms.Resize
    size: '@image_size'
  - _target_: monai.transforms.Spacingd
    keys:
    - image
    - label
    dtype: float32
    pixdim:
    - 3.4
    - -1
    - -1
    min_pixdim: 2.8
    max_pixdim: 4.1
closer_look:
  _target_: transforms.CloserLook
  size: $(@patch_size or [@image_size])[-1]
  field_mm: 160.0
  margin: 1.6
  candidates: 3
  enlarge: 1.5
augmentation:
  _target_: monai.transforms.Compose
  transforms:
  - _target_: transforms.RandomFlip
    direction: horizontal
  - _target_: transforms.RandomAffine
    degrees: 15.0
    prob: 0.7
  - _target_: transforms.RandomBladder
    prob: 0.4
  - _target_: transforms.RandomBalloon
    prob: 0.4
  - _target_: transforms.RandomBiasField
    strength: 1.0
    prob: 0.5
  - _target_: transforms.RandomGamma
    gamma: 1.5
    prob: 0.3
  - _target_: transforms.RandomIntensity
    scale: 0.25
    shift: 0.25
  - _target_: transforms.RandomBlur
    max_sigma: 1.0
    prob: 0.2
  - _target_: transforms.RandomNoise
    std: 0.15
    prob: 0.2
inferer:
  _target_: pflfe.networks.ViewInferer
  patch_size: '@patch_size'
  bfloat16: true
checks:
  _target_: pflfe.clinic.trust.Checks
  min_confidence: null
  overconfidence: 2.0
  withhold_under: 0.7
  max_distance: 1.6
  fine_pixel_mm: 1.6
cpu_bfloat16: true
bundle_root: null
dataset_dir: null
output_dir: null
initialize:
  _target_: pflfe.bundle.check
run:
  _target_: pflfe.bundle.run
  workflow: '@federation'
