# The prostate and its two zones on axial T2 MRI. Sites that drew only the gland take part too.
# Every other key is the prostate bundle's.
extends: prostate/configs/train.yaml

task:
  name: prostate_zones
  kind: volume
  classes:
    - {name: prostate, snomed: "41216001", aliases: [gland, prostate gland, whole gland, whole prostate, wg]}
    - {name: peripheral_zone, inside: prostate, always: true, behind: transition_zone, snomed: "279706003", aliases: [pz]}
    # As in the public data sets, it stands for the whole central gland.
    - {name: transition_zone, inside: prostate, always: true, snomed: "399384005",
       aliases: [tz, transitional zone, central gland, cg, central zone, cz]}
  labels:
    - {1: prostate}
    - {255: prostate}
    - {1: peripheral_zone, 2: transition_zone}
    - {1: prostate, 2: peripheral_zone, 3: transition_zone}
  series: {modality: MR, plane: axial, weighting: T2}

# The zones have no threshold: each voxel of the gland goes to the likelier one.
postprocessing:
  _target_: monai.transforms.Compose
  transforms:
    - {_target_: transforms.Threshold, level: [0.5, 0, 0]}
    - {_target_: transforms.KeepLargest}

measurements: {_target_: pflfe.clinic.measures.ProstateZones, plausible_ml: [10, 350]}

run: {_target_: pflfe.bundle.train}
