FROM python:3.14-slim

# PyPI's build of torch includes CUDA. Name another release with --build-arg TORCH=...
ARG TORCH=2.16.0
ENV PIP_NO_CACHE_DIR=1 CPPO_CACHE=/work/.cache D4RL_DATASET_DIR=/work/datasets MPLCONFIGDIR=/tmp/matplotlib \
    TORCHINDUCTOR_CACHE_DIR=/work/.cache/inductor

# compile=true needs a C++ compiler, and MuJoCo renders videos without a display through Mesa's EGL.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ libegl1 libgl1 libgl1-mesa-dri libopengl0 \
    && rm -rf /var/lib/apt/lists/*

RUN pip install "torch==${TORCH}"
COPY setup.cfg pyproject.toml README.md /src/
COPY configs /src/configs
COPY cppo_torch /src/cppo_torch
RUN pip install "/src[all]" && useradd --create-home --uid 1000 cppo && install --directory --owner cppo /work

USER 1000
WORKDIR /work
ENTRYPOINT ["cppo"]
CMD ["train"]
