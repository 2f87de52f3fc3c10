# Training plans all else from the data: see `pflfe plan`.
extends: volume/configs/train.yaml
run: {_target_: pflfe.bundle.train}
task:
  name: hippocampus
  kind: volume
  classes:
  - {name: anterior}
  - {name: posterior}
  series: {modality: MR}
