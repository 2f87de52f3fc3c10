"""A federation across machines, on NVIDIA FLARE. The protocol's two halves know nothing of it."""

from pflfe.exits import require_extra

require_extra("nvflare", "nvflare")
