# Score a site's model on the prepared sites in `dataset_dir`. The model's ids come from its inference.yaml.
bundle_root: null  # the site's bundle, RUN/sites/SITE; by default the one that holds this file
dataset_dir: null
output_dir: null
device: auto
split: test  # or all
fold: null  # by default the one that the model was trained for
surface_tolerance: 2  # of the surface Dice: mm in a volume, pixels in a picture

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

evaluator:
  _target_: pflfe.workflow.Evaluation
  bundle_root: "@bundle_root"
  device: "@device"
  task: "@task"
  dataset_dir: "@dataset_dir"
  split: "@split"
  fold: "@fold"
  surface_tolerance: "@surface_tolerance"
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

initialize: {_target_: pflfe.bundle.check}
run: {_target_: pflfe.bundle.run, workflow: "@evaluator"}
