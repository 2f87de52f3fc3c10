# Training plans all else from the data: see `pflfe plan`.
extends: picture/configs/train.yaml
run: {_target_: pflfe.bundle.train}
task:
  name: vessels
  kind: picture
  classes:
  - {name: vessels}
