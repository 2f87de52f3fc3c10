# Training plans all else from the data: see `pflfe plan`.
extends: volume/configs/train.yaml
run: {_target_: pflfe.bundle.train}
task:
  name: head_neck
  kind: volume
  classes:
  - {name: brainstem}
  - {name: spinal_cord}
  - {name: right_parotid}
  - {name: left_parotid}
  - {name: mandible}
