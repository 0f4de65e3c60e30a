# docker build --file docker/Dockerfile --tag vqaflow .
# docker build --file docker/Dockerfile --tag vqaflow:cpu --build-arg DEVICE=cpu .
# docker build --file docker/Dockerfile --tag vqaflow:serve --target serve .

# The light runtime, which serves the exported directory that is mounted at /model.
FROM python:3.12-slim AS serve

COPY . /tmp/vqaflow
RUN python3 -m venv /opt/vqaflow \
    && /opt/vqaflow/bin/pip install --no-cache-dir /tmp/vqaflow/runtime \
    && rm -r /tmp/vqaflow \
    && useradd --uid 10001 --create-home vqaflow
ENV PATH=/opt/vqaflow/bin:$PATH
USER 10001
EXPOSE 7860
ENTRYPOINT ["vqaflow"]
CMD ["serve", "/model", "--host", "0.0.0.0"]

# The full install. As the last stage, it is the default target.
FROM mambaorg/micromamba:2.3.2 AS full

ARG DEVICE=gpu
# A build sees no GPU, and conda would choose torch for the CPU. Name a CUDA that the driver has.
ARG CUDA_VERSION=12.9
ENV PATH=/opt/conda/bin:$PATH

COPY --chown=$MAMBA_USER:$MAMBA_USER environment.yml environment-gpu.txt /tmp/
RUN case "$DEVICE" in \
        gpu) extras="pytorch-gpu $(grep -v '^#' /tmp/environment-gpu.txt)" cuda="$CUDA_VERSION" ;; \
        cpu) extras="" cuda="" ;; \
        *) echo "DEVICE must be gpu or cpu" >&2; exit 1 ;; \
    esac \
    && for name in $extras; do echo "  - $name"; done >> /tmp/environment.yml \
    && CONDA_OVERRIDE_CUDA="$cuda" micromamba install --yes --name base --file /tmp/environment.yml \
    && micromamba clean --all --force-pkgs-dirs --yes

COPY --chown=$MAMBA_USER:$MAMBA_USER . /tmp/vqaflow
RUN python -m pip install --no-cache-dir /tmp/vqaflow && rm -r /tmp/vqaflow

# A GPU image that could not compile is refused here, and not hours into a run.
RUN [ "$DEVICE" = cpu ] || TRITON_HOME=/tmp/triton python -c "import torch; \
from vqaflow.pipeline.runtime.toolchain import check_toolchain; \
assert torch.version.cuda, 'torch lacks CUDA'; check_toolchain()"

# Open to all, so that `docker run --user` can give the results to the host's user.
USER root
RUN install --directory --mode 1777 /work /cache
COPY --chmod=755 docker/entrypoint.sh /usr/local/bin/vqaflow-entrypoint
USER $MAMBA_USER

ENV HOME=/cache \
    LOGNAME=vqaflow \
    XDG_CACHE_HOME=/cache \
    TORCHINDUCTOR_CACHE_DIR=/cache/inductor \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME ["/work", "/cache"]
WORKDIR /work
# The base image's script activates the environment.
ENTRYPOINT ["/usr/local/bin/_entrypoint.sh", "vqaflow-entrypoint"]
CMD ["FullPipeline"]
