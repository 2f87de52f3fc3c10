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
  name: chambers
  kind: volume
  classes:
  - name: left
  - name: wall
  - name: right
neighbours: 1
spatial_dims: 3
first_stride: 1
widths:
- 4
- 8
- 16
flat_levels: 2
architecture: unet
encoder: plain
norm: batch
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
plane: axial
field_mm: 197.0
image_size: 56
slice_mm: 7.0
window_hu: null
shading_mm: 17.0
preprocessing:
  _target_: monai.transforms.Compose
  transforms:
  - _target_: transforms.ToSlices
    plane: '@plane'
  - _target_: monai.transforms.ScaleIntensityRanged
    _disabled_: $not @window_hu
    keys: image
    a_min: $(@window_hu or [0])[0]
    a_max: $(@window_hu or [1])[-1]
    b_min: 0
    b_max: 4
    clip: true
  - _target_: transforms.DivideShading
    _disabled_: $not @shading_mm
    sigma_mm: '@shading_mm'
  - _target_: transforms.Standardise
    _disabled_: $bool(@window_hu or @shading_mm)
    percentile: 99.5
  - _target_: transforms.PadToSquare
    field_mm: '@field_mm'
  - _target_: transforms.Resize
    size: '@image_size'
  - _target_: transforms.SpaceSlices
    _disabled_: $not @slice_mm
    slice_mm: '@slice_mm'
patch_size:
- 8
- 32
- 32
two_looks: true
search_mm: 142.0
closer_look:
  _target_: transforms.CloserLook
  _disabled_: $not @two_looks
  size: $(@patch_size or [@image_size])[-1]
  field_mm: '@search_mm'
  margin: 1.6
  enlarge: 1.5
mirror: horizontal
inferer:
  _target_: pflfe.networks.ViewInferer
  patch_size: '@patch_size'
keep_largest:
- 1
- 2
- 3
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
  - _target_: transforms.Threshold
    level: 0.5
  - _target_: transforms.KeepLargest
    _disabled_: $not @keep_largest
    classes: '@keep_largest'
plausible_ml:
- 2.7
- 40.0
- 9.3
- 140.0
- 4.2
- 62.0
measurements:
  _target_: pflfe.clinic.measures.Regions
  plausible_ml: '@plausible_ml'
checks:
  _target_: pflfe.clinic.trust.Checks
  min_confidence: null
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
initialize:
  _target_: pflfe.bundle.check
run:
  _target_: pflfe.bundle.run
  workflow: '@evaluator'
