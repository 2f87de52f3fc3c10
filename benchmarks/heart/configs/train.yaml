# Training plans all else from the data: see `pflfe plan`.
extends: volume/configs/train.yaml
run: {_target_: pflfe.bundle.train}
task:
  name: heart
  kind: volume
  classes:
  - {name: right_ventricle}
  - {name: myocardium}
  - {name: left_ventricle}
