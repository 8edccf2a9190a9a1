# For CPU and GPU nodes alike. From the repository's root:
#   docker build -f jobs/Dockerfile -t melmill .
FROM python:3.11-bookworm AS build
COPY pyproject.toml setup.py MANIFEST.in README.md /source/
COPY pipeline /source/pipeline
COPY kernels /source/kernels
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.11-slim-bookworm
# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends ffmpeg wget && rm -rf /var/lib/apt/lists/*
COPY --from=build /wheels /wheels
RUN pip install --no-cache-dir "$(echo /wheels/melmill-*.whl)[cuda]" "ray[default]==2.61.*"
COPY conf /conf
