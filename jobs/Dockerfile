# For CPU and GPU nodes alike. From the repository's root:
#   docker build -f jobs/Dockerfile -t melmill .
FROM python:3.11-bookworm AS build
COPY pyproject.toml setup.py MANIFEST.in README.md /source/
COPY pipeline /source/pipeline
COPY kernels /source/kernels
COPY conf /source/conf
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.11-slim-bookworm
# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends ffmpeg wget && rm -rf /var/lib/apt/lists/*
COPY --from=build /wheels /wheels
# This torch is built for CUDA 13, which needs an NVIDIA driver from 580 on. Change the three together.
RUN pip install --no-cache-dir torch==2.13.0 "cuda-bindings==13.*" "nvidia-cuda-nvrtc==13.*" \
    "$(echo /wheels/melmill-*.whl)[cuda,models]" "ray[default]==2.61.*"
ENV LD_LIBRARY_PATH=/usr/local/lib/python3.11/site-packages/nvidia/cu13/lib:/usr/local/nvidia/lib64
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY conf /conf
