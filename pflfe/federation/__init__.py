"""The round loop, the engine for one process, and checkpoints."""
