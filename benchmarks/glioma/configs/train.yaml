# Training plans all else from the data: see `pflfe plan`.
extends: volume/configs/train.yaml
run: {_target_: pflfe.bundle.train}
task:
  name: glioma
  kind: volume
  classes:
  - {name: glioma}
  channels:
  - name: flair
    series: {modality: MR}
  - name: t1c
    series: {modality: MR}
