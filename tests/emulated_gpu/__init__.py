"""A GPU for the processes that melmill starts, on a machine that has none.

With `environment()` set, every new Python process runs sitecustomize.py from this folder. That puts
card.py in the real card's place: the CUDA source runs under the emulator, and models run on the CPU.
"""

import json
import os
from pathlib import Path

FOLDER = Path(__file__).parent
SETTINGS = "EMULATED_GPU"


def environment(settings_file):
    """`settings_file` holds the card's properties and faults as JSON. See `configure`."""
    Path(settings_file).write_text("{}")
    paths = [str(FOLDER), str(FOLDER.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {SETTINGS: str(settings_file), "PYTHONPATH": os.pathsep.join(paths)}


def configure(**settings):
    """Sets the card for the workers that start from now on. The settings are the attributes of `Card`."""
    Path(os.environ[SETTINGS]).write_text(json.dumps(settings))
