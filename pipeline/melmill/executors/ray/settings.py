"""The environment variables that make a Ray worker see stores and models as the driver does."""

import os

from melmill.storage import store_settings

# Set on the embedded cluster, whose processes start with a home of their own.
USER_HOME = "MELMILL_USER_HOME"
FORWARDED = ("LHOTSE_RESAMPLING_BACKEND", "HF_TOKEN", "HF_HUB_OFFLINE", "HF_ENDPOINT")


def driver_settings() -> dict[str, str]:
    """They hold keys, so they are never logged."""
    return store_settings() | {key: os.environ[key] for key in FORWARDED if key in os.environ}


def adopt(settings: dict[str, str]) -> None:
    os.environ.update(settings)
    if USER_HOME in os.environ:
        os.environ["HOME"] = os.environ[USER_HOME]
