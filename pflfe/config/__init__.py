"""From files, presets and given keys to one config."""
