"""Published weights, for the tests that need them."""

import huggingface_hub
import pytest


def downloaded(name):
    try:
        return huggingface_hub.hf_hub_download(name, "model.safetensors")
    except Exception as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {type(error).__name__}")
