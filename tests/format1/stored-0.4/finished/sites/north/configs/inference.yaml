bundle_root: null
input: null
dataset_dir: '@input'
output_dir: null
device: auto
psa: null
series: null
acquisition: null
channel: null
rtstruct: false
probabilities: false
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
closer_look: null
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
dataset:
  _target_: monai.data.Dataset
  data:
  - image: '@dataset_dir'
evaluator:
  _target_: pflfe.workflow.Inference
  bundle_root: '@bundle_root'
  device: '@device'
  task: '@task'
  dataset: '@dataset'
  series: '@series'
  acquisition: '@acquisition'
  channel: '@channel'
  preprocessing: '@preprocessing'
  closer_look: '@closer_look'
  network: '@network_def'
  neighbours: '@neighbours'
  mirror: '@mirror'
  inferer: '@inferer'
  postprocessing: '@postprocessing'
  measurements: '@measurements'
  psa: '@psa'
  checks: '@checks'
  output_dir: '@output_dir'
  rtstruct: '@rtstruct'
  probabilities: '@probabilities'
initialize:
  _target_: pflfe.bundle.check
run:
  _target_: pflfe.bundle.run
  workflow: '@evaluator'
