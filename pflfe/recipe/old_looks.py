"""Up to release 0.5.0, transforms.CloserLook was three ways of looking, and its arguments told which."""

from typing import Any


def with_ways_of_looking(content: dict[str, Any]) -> dict[str, Any]:
    """Name each such component by its class of today, with only the arguments that it read."""
    on_volumes = isinstance(task := content.get("task"), dict) and task.get("kind") == "volume"

    def migrated(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value.get("_target_") != "transforms.CloserLook":
            return {key: migrated(item) for key, item in value.items()}
        stated = {key for key, item in value.items() if (content.get(item[1:]) if str(item)[:1] == "@" else item)}
        if "size" in stated:
            name, unread = "FindThenOutline", {"peak", "mirrored"}
        elif on_volumes:  # only pictures were ever cropped
            return None
        elif "candidates" in stated:
            name, unread = "CropToCandidates", {"size", "field_mm", "enlarge"}
        else:
            name, unread = "CropToRegion", {"size", "field_mm", "enlarge", "peak"}
        unread |= {"candidates"} - stated
        return {key: item for key, item in value.items() if key not in unread} | {"_target_": f"pflfe.looks.{name}"}

    return migrated(content)
