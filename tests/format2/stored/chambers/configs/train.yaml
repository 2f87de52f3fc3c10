# Training plans all else from the data: see `pflfe plan`.
extends: volume/configs/train.yaml
run: {_target_: pflfe.bundle.train}
task:
  name: chambers
  kind: volume
  classes:
  - {name: left}
  - {name: wall}
  - {name: right}
