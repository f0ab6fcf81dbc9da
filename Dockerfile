# CuPy's wheels bring the CUDA libraries, so the host needs only a driver. Run with `--gpus all`.
FROM python:3.14-slim

ARG CUDA=cuda13
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

WORKDIR /opt/gpu_mlp
COPY pyproject.toml README.md LICENSE ./
COPY gpu_mlp gpu_mlp
COPY kernels kernels
COPY examples examples
# hadolint ignore=DL3013
RUN pip install --no-cache-dir ".[${CUDA}]" && useradd --create-home --uid 1000 modeller

USER 1000
WORKDIR /home/modeller
CMD ["python", "-m", "gpu_mlp"]
