# Segment new scans. A run writes this file into each site's bundle, with the trained model's ids filled in.
# As it stands it takes them from `bundle_root`: give it RUN/sites/SITE.
bundle_root: null
input: null
dataset_dir: "@input"
output_dir: null
device: auto
series: null
acquisition: null
channel: null
rtstruct: false
probabilities: false

task: {_target_: pflfe.bundle.trained, key: task}
network_def: {_target_: pflfe.bundle.trained, key: network_def}
preprocessing: {_target_: pflfe.bundle.trained, key: preprocessing}
closer_look: {_target_: pflfe.bundle.trained, key: closer_look}
neighbours: {_target_: pflfe.bundle.trained, key: neighbours}
mirror: {_target_: pflfe.bundle.trained, key: mirror}
inferer: {_target_: pflfe.bundle.trained, key: inferer}
postprocessing: {_target_: pflfe.bundle.trained, key: postprocessing}
measurements: {_target_: pflfe.bundle.trained, key: measurements}
checks: {_target_: pflfe.bundle.trained, key: checks}

dataset:
  _target_: monai.data.Dataset
  data: [{image: "@dataset_dir"}]

# Read, preprocess, infer, undo the preprocessing, postprocess, measure, check and save.
evaluator:
  _target_: pflfe.workflow.Inference
  bundle_root: "@bundle_root"
  device: "@device"
  task: "@task"
  dataset: "@dataset"
  series: "@series"
  acquisition: "@acquisition"
  channel: "@channel"
  preprocessing: "@preprocessing"
  closer_look: "@closer_look"
  network: "@network_def"
  neighbours: "@neighbours"
  mirror: "@mirror"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  measurements: "@measurements"
  checks: "@checks"
  output_dir: "@output_dir"
  rtstruct: "@rtstruct"
  probabilities: "@probabilities"

initialize: {_target_: pflfe.bundle.check}
run: {_target_: pflfe.bundle.run, workflow: "@evaluator"}
