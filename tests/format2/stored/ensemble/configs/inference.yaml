member1_task:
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
member1_neighbours: 1
member1_patch_size: $[16] + 2 * [max(@member1_image_size // 4, 32)]
member1_architecture: unet
member1_encoder: plain
member1_widths:
- 4
- 8
member1_first_stride: 2
member1_norm: batch
member1_spatial_dims: $3 if @member1_encoder == "plain" and @member1_patch_size else
  2
member1_flat_levels: 1
member1_image_size: 32
member1_network_def:
  _target_: pflfe.networks.build_network
  architecture: '@member1_architecture'
  encoder: '@member1_encoder'
  in_channels: $(2 * @member1_neighbours + 1 if @member1_spatial_dims == 2 else 1)
    * len(@member1_task.get("channels") or [1])
  classes: $len(@member1_task::classes)
  widths: '@member1_widths'
  first_stride: '@member1_first_stride'
  norm: '@member1_norm'
  spatial_dims: '@member1_spatial_dims'
  flat_levels: '@member1_flat_levels'
member2_task:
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
member2_neighbours: 1
member2_patch_size: $[16] + 2 * [max(@member2_image_size // 4, 32)]
member2_architecture: unet
member2_encoder: plain
member2_widths:
- 4
- 8
member2_first_stride: 2
member2_norm: batch
member2_spatial_dims: $3 if @member2_encoder == "plain" and @member2_patch_size else
  2
member2_flat_levels: 1
member2_image_size: 32
member2_network_def:
  _target_: pflfe.networks.build_network
  architecture: '@member2_architecture'
  encoder: '@member2_encoder'
  in_channels: $(2 * @member2_neighbours + 1 if @member2_spatial_dims == 2 else 1)
    * len(@member2_task.get("channels") or [1])
  classes: $len(@member2_task::classes)
  widths: '@member2_widths'
  first_stride: '@member2_first_stride'
  norm: '@member2_norm'
  spatial_dims: '@member2_spatial_dims'
  flat_levels: '@member2_flat_levels'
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
image_size: 32
network_def:
  _target_: pflfe.networks.Ensemble
  members:
  - '@member1_network_def'
  - '@member2_network_def'
  classes: 1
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
