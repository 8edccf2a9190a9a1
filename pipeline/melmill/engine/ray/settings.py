"""The environment variables that make a Ray worker see stores and models as the driver does."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from melmill.common.storage import store_settings

# This variable is set on the embedded cluster, whose processes start with a home folder of their own.
USER_HOME = "MELMILL_USER_HOME"
FORWARDED = ("LHOTSE_RESAMPLING_BACKEND", "HF_HUB_OFFLINE", "HF_ENDPOINT")


def driver_settings() -> dict[str, str]:
    """Returns the variables to set in each worker. They hold keys, so they are never logged."""
    return store_settings() | hub_token() | {key: os.environ[key] for key in FORWARDED if key in os.environ}


def hub_token() -> dict[str, str]:
    """Returns the Hub's token as a variable.

    `hf auth login` saves it in a file that only the driver's machine has.
    """
    if not find_spec("huggingface_hub"):
        return {}
    from huggingface_hub import get_token

    return {"HF_TOKEN": token} if (token := get_token()) else {}


def adopt(settings: dict[str, str]) -> None:
    os.environ.update(settings)
    if USER_HOME in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME]


def with_settings(settings: dict[str, str], function: Callable[[], Any]) -> Any:
    adopt(settings)
    return function()
