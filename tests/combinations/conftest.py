from tests.pipeline.conftest import cli, inline  # noqa: F401
