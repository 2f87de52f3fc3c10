psa: null
bundle_root: null
input: null
dataset_dir: '@input'
output_dir: null
device: auto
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
neighbours: 1
patch_size: $[16] + 2 * [max(@image_size // 4, 32)]
architecture: unet
encoder: plain
widths:
- 4
- 8
first_stride: 2
norm: batch
spatial_dims: $3 if @encoder == "plain" and @patch_size else 2
flat_levels: 1
image_size: 32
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
mirror: horizontal
inferer:
  _target_: pflfe.networks.ViewInferer
  patch_size: '@patch_size'
  bfloat16: true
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
  overconfidence: 2.0
  withhold_under: 0.7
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
  checks: '@checks'
  output_dir: '@output_dir'
  rtstruct: '@rtstruct'
  probabilities: '@probabilities'
  psa: '@psa'
initialize:
  _target_: pflfe.bundle.check
run:
  _target_: pflfe.bundle.segment
