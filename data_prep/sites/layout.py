"""Find the sites of an archive, and the cases of each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_prep.errors import InputError, about
from data_prep.readers.sources import FORMATS, Contents, survey
from data_prep.schema import build, read_yaml
from data_prep.sites import names
from data_prep.sites.cases import Listing
from data_prep.sites.pairing import pair
from data_prep.sites.tables import apply_groups, cases_from_table
from data_prep.task import ReadOptions, Task

SITE_FILE = "site.yaml"


@dataclass
class SourceSite:
    name: str
    options: ReadOptions
    listing: Listing
    from_table: bool = False

    @property
    def labelled(self) -> int:
        return sum(bool(case.masks) for case in self.listing.cases)


def find_sites(source: Path, task: Task, options: dict[str, Any], one_site: str | None = None) -> list[SourceSite]:
    if source.is_file():
        if source.suffix.lower() not in (".csv", ".tsv"):
            raise InputError(f"{source}: is a file. Give a folder of scans, or a CSV of images and masks.")
        listing = cases_from_table(source, task) or Listing(faults=[str(_no_columns(source))])
        return [SourceSite(one_site or source.absolute().parent.name, _options(source.parent, options), listing)]
    contents = survey(source, task.kind)
    whole = _site(one_site or source.resolve().name, source, contents, task, options)
    if not whole.listing.cases and not whole.listing.faults and not contents.tables:
        raise InputError(f"{source}: holds no {FORMATS[task.kind]}. Check the path, and that the task fits the data.")
    paths = [*contents.files, *contents.tables, *(file.path for file in contents.dicom)]
    folders = sorted({parts[0] for path in paths if len(parts := path.relative_to(source).parts) > 1})
    masks_at_top = any(mask.path.parent == source for case in whole.listing.cases for mask in case.masks)
    parts_of_one = any(map(names.is_part_of_a_site, folders)) or all(map(names.person_in, folders))
    if one_site or whole.from_table or masks_at_top or parts_of_one:
        return [whole]
    sites = [_site(name, source / name, contents.under(source / name), task, options) for name in folders]
    sites = [site for site in sites if site.listing.cases or site.listing.faults]
    # Folders with at most one labelled case each are patients, not hospitals.
    if not sites or (whole.labelled and all(site.labelled <= 1 for site in sites)):
        return [whole]
    if loose := [path for path in (*contents.files, *contents.tables) if path.parent == source]:
        sites[0].listing.warnings.append(f"{loose[0]}: {len(loose)} file(s) here lie in no site and were passed over.")
    return sites


def _site(name: str, folder: Path, contents: Contents, task: Task, given: dict[str, Any]) -> SourceSite:
    site = SourceSite(name, ReadOptions(), Listing())
    try:
        site.options = _options(folder, given)
        tables = [path for path in contents.tables if path.parent == folder]
        site.from_table = bool(tables)  # a table with a fault still says that this folder is one site
        listing = _from_tables(tables, task)
        site.from_table = listing is not None
        site.listing = listing or pair(folder, contents, task, site.options.channel)
        for path in tables:
            if path.stem.lower() == "groups":
                apply_groups(path, site.listing)
    except InputError as error:
        site.listing = Listing(faults=[str(error)])
    return site


def _from_tables(tables: list[Path], task: Task) -> Listing | None:
    """cases.csv, or else the one other table whose rows name images and masks that exist."""
    for path in tables:
        if path.stem.lower() == "cases":
            if listing := cases_from_table(path, task):
                return listing
            raise _no_columns(path)
    found = {path: listing for path in tables if (listing := cases_from_table(path, task)) and listing.cases}
    if len(found) > 1:
        raise InputError(f"{' and '.join(map(str, found))}: each lists cases. Join them in one named cases.csv.")
    return next(iter(found.values()), None)


def _no_columns(path: Path) -> InputError:
    return InputError(f"{path}: needs a header line with the columns 'image' and 'mask', and a row per case.")


def _options(folder: Path, given: dict[str, Any]) -> ReadOptions:
    path = folder / SITE_FILE
    own = read_yaml(path) if path.is_file() else {}
    with about(path):
        return build(ReadOptions, given | own)
