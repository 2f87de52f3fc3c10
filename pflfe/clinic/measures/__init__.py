"""What a result says of a mask: measurements and geometric flags, and never a diagnosis."""

from pflfe.clinic.measures.pictures import Fundus, Polyps
from pflfe.clinic.measures.prostate import Prostate, ProstateZones
from pflfe.clinic.measures.regions import Regions

__all__ = ["Fundus", "Polyps", "Prostate", "ProstateZones", "Regions"]
INPUTS = {each.key: each for kind in (Fundus, Polyps, Prostate, ProstateZones) for each in kind.inputs}
