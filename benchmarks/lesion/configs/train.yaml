# The polyps as an unknown lesion: training plans all else from the data.
extends: picture/configs/train.yaml
run: {_target_: pflfe.bundle.train}
task:
  name: polyp
  kind: picture
  classes:
  - {name: polyp}
