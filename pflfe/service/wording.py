"""The readers' messages speak of paths and flags. Whoever uses the page has neither."""

import os
import re
from pathlib import Path

_FOR_THE_PAGE = (
    (
        r"(?s)^.*?: is an? (\w+), and has no series that is (.*?)\. Choose one with --series.*",
        r"This is a \1. Drop a study with a series that is \2.",
    ),
    (r"(?s)Choose one with --series.*", "Drop a study that has one, or choose a series."),
    (r"with --(acquisition|channel) \(", r"by the number of its \1 ("),
    (r"(holds no [^.]*)\. Check the path.*", r"\1. Drop a scan. A correction is uploaded on its scan's review page."),
    (r",? or pass --\w+", ""),
    (r"(?<=\. )[^.]*--\w+[^.]*\.", ""),
)


def for_the_page(message: str, folder: Path, whole: str) -> str:
    """`whole` stands for `folder`, and the files in it go by their own names."""
    message = message.replace(f"{folder}{os.sep}", "").replace(str(folder), whole)
    for pattern, words in _FOR_THE_PAGE:
        message = re.sub(pattern, words, message)
    return message.strip()
