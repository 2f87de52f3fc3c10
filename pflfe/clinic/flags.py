"""Every code that a flag or a note can have, with its meaning, its remedy and its effect on the measurements.

A flag's own message is worded where it is raised, as it holds that scan's figures. `make reference` writes this file to
docs/reference/flags.md, and tests/tools/test_reference.py fails for a code that is raised and not listed here.
"""

from dataclasses import dataclass
from enum import Enum


class Effect(Enum):
    """What a flag does to the measurements."""

    NONE = ""
    ALL = "All measurements are withheld, also for a corrected outline if the flag still applies."
    ALL_OF_THE_MODEL = "All measurements are withheld until a reader corrects the outline."
    CLASS = "The measurements of that class, and of the classes inside it, are withheld until a reader corrects it."
    OWN_VOLUME = "A class without an outline has no volume. A class of lesions has the volume 0."
    ZONES = "The volumes of both zones are withheld."
    RATIO = "The cup-to-disc ratio is withheld."
    UNFAMILIAR = "No volume has an interval. A class that is also `unsure` is withheld."
    IF_UNFAMILIAR = "That class is withheld if the scan also has `unlike_training`, `coarse_pixels` or `mirrored`."
    INTERVAL = "The volume has no interval if the scan may cut the structure off."


@dataclass(frozen=True)
class Explanation:
    meaning: str
    remedy: str
    effect: Effect = Effect.NONE


OF_A_RESULT = {
    "The file's header": {
        "no_spacing": Explanation(
            "The header gives no voxel spacing, so 1 mm is assumed.",
            "Export the scan again with its geometry.",
            Effect.ALL,
        ),
        "no_orientation": Explanation(
            "The header gives no orientation, so left, right, front and back are assumed.",
            "Check the orientation in the report, or export the scan again with its geometry.",
        ),
        "forms_differ": Explanation(
            "The NIfTI header's sform and qform lie more than 1 mm apart. The sform was used.",
            "Check the orientation in the report. Another viewer may place the scan differently.",
        ),
        "spacings_alone": Explanation(
            "The NIfTI header holds only spacings, which no scanner's does, so the orientation may be wrong.",
            "Check the orientation in the report, or convert the scan from DICOM again.",
        ),
        "unit_converted": Explanation(
            "The header's lengths were not in mm, and were converted.",
            "Check that the size is plausible. Most viewers take such lengths for mm.",
        ),
        "scattered_uids": Explanation(
            "Every slice has UIDs of its own, as some anonymisers leave them. The slices of one folder were joined.",
            "Check that the folder holds only one series.",
        ),
        "shared_ids": Explanation(
            "Other folders hold other scans under the same patient ID and study UID. Each folder was taken as a study.",
            "Check which patient the scan belongs to.",
        ),
    },
    "The series": {
        "wrong_series": Explanation(
            "The series is of another modality, plane or weighting than the task's.",
            "Give a series of the right kind, or choose one with `--series`.",
            Effect.ALL_OF_THE_MODEL,
        ),
        "rival_series": Explanation(
            "Several series of the study fit the task equally well. The message says which was taken.",
            "Check the choice, and choose another with `--series` if it is wrong.",
        ),
        "sparse_slices": Explanation(
            "Slices may be missing. They lie over 1.6 times as far apart as they are thick, or over 1.4 times as far "
            "apart as any in training.",
            "Export the whole series again, or correct the outline.",
            Effect.ALL_OF_THE_MODEL,
        ),
        "uneven_slices": Explanation(
            "The slices are not evenly spaced, and were resampled to even spacing.", "Check that no slice is missing."
        ),
        "coarse_pixels": Explanation(
            "The pixels are larger than `fine_pixel_mm`, and over 1.25 times as large as any in training.",
            "Check that this is the diagnostic series, and not a localiser.",
            Effect.UNFAMILIAR,
        ),
        "looks_like_a_mask": Explanation(
            "The image has so few different values that it looks like a mask.",
            "Give the scan itself.",
            Effect.ALL_OF_THE_MODEL,
        ),
        "painted_over": Explanation(
            "Most of the outline in an MR scan has a single grey value, as where an image was painted over.",
            "Export the original series.",
            Effect.ALL_OF_THE_MODEL,
        ),
        "other_frame": Explanation(
            "One of several sequences has another DICOM frame of reference than the first, so the two may not be "
            "aligned.",
            "Check the alignment. pflfe does not register sequences to each other.",
        ),
        "channel_covers_part": Explanation(
            "One of several sequences covers less than 60% of the first, and counts as 0 elsewhere.",
            "Check that the whole sequence was exported.",
        ),
        "channel_repeated": Explanation(
            "One of several sequences is an exact copy of the first, as some archives store one that a patient lacks.",
            "If the patient has that sequence, export it again. Otherwise check the outline closely.",
        ),
        "channel_misses_mask": Explanation(
            "Over 5% of the outline lies outside one of the sequences.",
            "Check that part of the outline, and that the whole sequence was exported.",
        ),
    },
    "The model's checks": {
        "unsure": Explanation(
            "The model's confidence in a class is below the limit that `checks` sets.",
            "Check that outline slice by slice.",
            Effect.IF_UNFAMILIAR,
        ),
        "not_believed": Explanation(
            "The model's confidence in a class is below `withhold_under`, which is 0.7 by default.",
            "Check that the series is the right one, and correct the outline.",
            Effect.CLASS,
        ),
        "unconfirmed": Explanation(
            "The model noticed a region in a picture, but was not confident enough to outline it.",
            "Look at the whole picture.",
        ),
        "tested_poorly": Explanation(
            "The model's mean and median Dice for a class were below 0.6 on the site's held-out patients.",
            "Check that outline slice by slice.",
        ),
        "unlike_training": Explanation(
            "The scan's distance to the training data is above `max_distance`.",
            "Check the series and the outline. For a new scanner, evaluate the model on its scans.",
            Effect.UNFAMILIAR,
        ),
        "mirrored": Explanation(
            "The scan's mirror image fits the model better than the scan does, which a wrong header causes.",
            "Check the orientation, and export the scan again if it is wrong.",
            Effect.UNFAMILIAR,
        ),
    },
    "Any outline": {
        "empty": Explanation(
            "Nothing was outlined. That rules nothing out.",
            "Look at the whole scan, and draw the outline if the structure is there.",
            Effect.OWN_VOLUME,
        ),
        "no_outline": Explanation(
            "One class was not outlined, although the site's patients usually have it.",
            "Draw it if it is there.",
            Effect.OWN_VOLUME,
        ),
        "at_edge": Explanation(
            "The outline touches the side of the scan, or the edge of the model's field of view.",
            "Check that the whole scan was given. If it shows more of the structure, correct the outline.",
            Effect.INTERVAL,
        ),
        "perhaps_cut": Explanation(
            "The first or last slice may lie inside the structure, so its volume may be too small.",
            "Check that the whole scan was given.",
            Effect.INTERVAL,
        ),
        "stray_parts": Explanation(
            "Post-processing removed separate parts that amount to over 10% of the outline's size.",
            "Check that the part which was kept is the right one, and that nothing is missing.",
        ),
        "unusual_volume": Explanation(
            "A class's volume lies outside `plausible_ml`, the range that the training masks suggest.",
            "Check the outline.",
        ),
    },
    "The prostate": {
        "no_gland": Explanation(
            "No gland was found.",
            "Check that the series covers the prostate, and draw the outline if it does.",
            Effect.ALL,
        ),
        "gland_not_learned": Explanation(
            "The model was never trained on masks of the whole gland.",
            "Train with such masks, or correct the outline.",
            Effect.ALL,
        ),
        "gland_cut": Explanation(
            "The scan ends inside the gland: an end slice holds over 45% of the largest slice's area.",
            "Export the whole series again.",
            Effect.ALL,
        ),
        "gland_perhaps_cut": Explanation(
            "The scan may end inside the gland. An end slice holds over 30% of the largest slice's area, or the slice "
            "next to an outlined end slice holds over half.",
            "Look at the end slices, as the volume may be too small.",
            Effect.INTERVAL,
        ),
        "gland_at_edge": Explanation(
            "The gland touches the side of the scan, or the edge of the model's field of view.",
            "Export the whole series again. If the scan shows more of the gland, correct the outline.",
            Effect.ALL,
        ),
        "implausible_volume": Explanation(
            "The gland's volume lies outside `plausible_ml`, which is 10 to 350 mL in our bundles.",
            "Check that the series is the right one, and correct the outline.",
            Effect.ALL_OF_THE_MODEL,
        ),
        "separate_parts": Explanation(
            "The outline has several separate parts.", "Remove any part that is not the gland."
        ),
        "skipped_slices": Explanation(
            "The outline is empty on a slice between two outlined slices.", "Draw the missing slices."
        ),
        "no_zone": Explanation("One of the two zones was not outlined.", "Correct the outline.", Effect.ZONES),
    },
    "The fundus": {
        "disc_cut": Explanation(
            "The edge of the picture cuts off the optic disc.",
            "Give a picture that shows the whole disc.",
            Effect.RATIO,
        ),
        "no_cup": Explanation("No cup was outlined inside the disc.", "Draw the cup.", Effect.RATIO),
        "cup_outside": Explanation(
            "The model put over 10% of the cup outside the disc.", "Correct the outlines of both.", Effect.RATIO
        ),
    },
    "The result and its record": {
        "no_dicom_results": Explanation(
            "No DICOM results could be written, for example because the images lack UIDs. The other results are "
            "complete.",
            "Read the cause in the message, and export the series again.",
        ),
        "two_patients": Explanation(
            "The service has also received these images, or their study, under another patient's details.",
            "Check whose scan it is. Delete or reject the wrong copy, and sign the right one.",
        ),
        "lost": Explanation(
            "In the worklist's table, a later result of this scan is lost or cannot be read.",
            "Restore the store from a backup, or review the scan again.",
        ),
        "of_format_1": Explanation("Release 0.4 wrote this flag, before flags had codes.", "Read its message."),
    },
}
# `pflfe prep` raises these. A reviewed result can have those of the mask that a reader uploaded as a correction.
OF_A_MASK = {
    "empty_mask": Explanation("The mask is empty.", "Check that the patient really lacks the structure."),
    "values_joined": Explanation(
        "The task has one class, and the mask has several values that touch. They were joined.",
        "Say what each value means with `--labels`.",
    ),
    "wrong_values": Explanation(
        "The mask's values seem to mean other classes than those that they were read as.",
        "Say what each value means with `--labels`.",
    ),
    "class_not_drawn": Explanation(
        "The mask holds a class that `--drawn` does not list. It was left out.",
        "If its value means another class, give `--labels`.",
    ),
    "classes_swapped": Explanation(
        "Two classes lie the wrong way round, as where left and right are swapped.",
        "Correct the mask or the image's orientation. If only the values are swapped, give `--labels`.",
    ),
    "classes_overlap": Explanation(
        "Two classes overlap, although the task keeps them apart. The smaller keeps the shared voxels.",
        "If one is a part of the other, give it `inside` in the task.",
    ),
    "cut_to_outer_class": Explanation(
        "Much of a class lies outside the class that should contain it, and was cut off.", "Correct the masks."
    ),
    "only_structure": Explanation(
        "The mask's only structure has a name that the task does not know.",
        "If it is the task's class, name it with `--structures`.",
    ),
    "segments_left_out": Explanation(
        "Some segments or values have no class in the task, and count as background.",
        "If one belongs to a class, name it with `--structures` or `--labels`.",
    ),
    "label_enclosed": Explanation(
        "A value or segment without a class lies enclosed in a class, and would leave a hole in it.",
        "Give it that class, or the class `background`, with `--labels` or `--structures`.",
    ),
    "part_left_out": Explanation(
        "A segment without a class borders a class, and is named like a part of it.",
        "Give it that class, or the class `background`, with `--structures`.",
    ),
    "file_enclosed": Explanation(
        "A mask file without a class lies enclosed in a class, and would leave a hole in it.",
        "If it is a part of that class, add its name to the class's `aliases` in the task.",
    ),
    "segments_joined": Explanation(
        "Several segments have the same name, and were joined.", "Check that they are one structure."
    ),
    "files_joined": Explanation("Several mask files of one class were joined.", "Check that they are one structure."),
    "rival_outlines": Explanation(
        "Two outlines of one class overlap, and may come from two readers.",
        "Choose a file with `--masks`, or a segment with `--structures`.",
    ),
    "two_mask_sources": Explanation(
        "The scan has both a mask file and segments, and the two differ.",
        "Choose one with `--masks`, or in a cases.csv.",
    ),
    "draft_left_out": Explanation(
        "An approved structure set was taken, and drafts of the same classes were left out.",
        "To take a draft, name it in a cases.csv.",
    ),
    "rejected_left_out": Explanation(
        "A structure set that is marked as rejected was left out.",
        "If it is right after all, approve it and export it again.",
    ),
    "predicted_mask_left_out": Explanation(
        "A mask that a program predicted was not taken as a label.", "To use it, give `--automatic_masks true`."
    ),
    "predicted_label": Explanation(
        "The label is a program's prediction.", "Do not read a score against it as accuracy."
    ),
    "mask_resampled": Explanation(
        "The mask had another grid or size than its image, and was resampled.", "Check that it lies on the structure."
    ),
    "paired_by_index": Explanation(
        "The mask's header differs slightly from the image's, so their voxels were paired by index.",
        "Check that it lies on the structure.",
    ),
    "mask_turned": Explanation(
        "The picture is rotated by its EXIF tag, and the mask was rotated with it.",
        "Check that it lies on the structure.",
    ),
    "mask_not_turned": Explanation(
        "The picture is rotated by its EXIF tag, and the mask was taken as drawn on the upright picture.",
        "Check the mask, and rotate it if it was drawn on the stored picture.",
    ),
    "contours_outside": Explanation(
        "Some contours lie beyond the ends of the scan, and were left out.", "Check that the whole series was exported."
    ),
    "contours_filled": Explanation(
        "The contours regularly skip slices, which were interpolated.", "Check the interpolated slices."
    ),
    "contours_skip": Explanation(
        "The contours skip a few slices, which count as empty.",
        "Interpolate them in the program in which they were drawn.",
    ),
    "references_contradict": Explanation(
        "The SEG's frames refer to images at other positions than their own. They were placed by position.",
        "Check the outline, and export the SEG again if it is misplaced.",
    ),
    "mask_doubted": Explanation(
        "The mask fits its image poorly, or it skips slices, jumps aside or ends abruptly.",
        "Look at the case on the site's page.",
    ),
    "masks_turned": Explanation(
        "Most of a site's masks fit their images better when they are flipped or moved.",
        "Look at them, and export them again.",
    ),
    "outlier": Explanation(
        "A figure of this case, such as its spacing or a volume, lies far from the site's median.",
        "Look at the case on the site's page.",
    ),
    "not_hounsfield": Explanation(
        "The values of a CT are not Hounsfield units.",
        "Give the scanner's `--intercept`, or export the scan again in Hounsfield units.",
    ),
    "ct_clipped": Explanation(
        "A CT was clipped to a window, so its air and bone differ from those of other scans.",
        "Export it again without a window, if the other scans have none.",
    ),
}
FLAGS = {code: each for group in (*OF_A_RESULT.values(), OF_A_MASK) for code, each in group.items()}
# A note says what was done, and asks for nothing.
NOTES = {
    "interval": "This says what the volume's interval means, and how it was estimated.",
    "no_interval": "A volume has no interval, because a flag doubts the scan or the model has no held-out cases.",
    "no_lesion": "No lesion of a class was outlined. That rules nothing out.",
    "usual_edge": (
        "A structure may go on beyond the scan, as is usual at this site. Only the part within the scan is measured."
    ),
    "at_end_slice": (
        "The outline reaches the first or last slice, so a little of the structure may lie outside the scan."
    ),
    "no_scale": "Sizes are given in pixels, because a picture has no scale.",
    "tested_weakly": "The model's mean Dice for a class was below `min_dice` on the site's held-out patients.",
    "loose_checks": (
        "The model's `checks` are looser than those of any of our bundles, so a poor outline may have no flag."
    ),
    "unchecked_classes": (
        "The model learned these classes from other sites' masks, and they were not checked at this site."
    ),
    "missing_classes": (
        "The model never learned these classes. It does not outline them, and their measurements are withheld."
    ),
    "missing_checks": "The model knows no site's scans, so it cannot make some checks. `pflfe adapt` adds them.",
    "series_chosen": "This says which series of the study was taken, and why.",
    "images_dropped": "Localisers or other images of another orientation or size were dropped from the series.",
    "passes_joined": "The series was acquired in several passes, and repeated slices were dropped.",
    "tilted": "The gantry was tilted, so the grid is sheared.",
    "channel_resampled": "A sequence was resampled to the grid of the first.",
    "contrast_stretched": "A picture's values were spread over 256 shades.",
    "coarsened": "The volume is very large, and was outlined on a coarser grid.",
    "unused_mask": "A SEG or RTSTRUCT came with the study, and was not used.",
    "no_rtstruct": "No RTSTRUCT was written, because the scan is not a DICOM series.",
    "overlap_settled": "Two classes of a mask overlap slightly, and the smaller keeps the shared voxels.",
    "same_mask_twice": "A mask came both as a file and as segments. They agree, and the file was taken.",
    "intercept_added": "The value of `--intercept` was added to a CT.",
}


def codes_with(effect: Effect) -> set[str]:
    return {code for code, each in FLAGS.items() if each.effect is effect}
