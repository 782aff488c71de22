# From the root of the checkout, with BuildKit:
#
#   docker build -f deploy/Dockerfile --target cpu -t kvferry:0.1.0 .
#   docker build -f deploy/Dockerfile --target cuda -t kvferry:0.1.0-cuda .
#   docker build -f deploy/Dockerfile --target vllm -t kvferry:0.1.0-vllm --build-arg PYTHON_VERSION=3.14 .
#   docker build -f deploy/Dockerfile --target sglang -t kvferry:0.1.0-sglang --build-arg PYTHON_VERSION=3.12 .
#
# For an engine's target, PYTHON_VERSION must be that of the engine's image.
ARG PYTHON_VERSION=3.11
ARG MICROMAMBA_IMAGE=mambaorg/micromamba:2
ARG VLLM_IMAGE=vllm/vllm-openai:v0.35.0
ARG SGLANG_IMAGE=lmsysorg/sglang:v1.0.1

FROM python:${PYTHON_VERSION}-slim-bookworm AS base
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

FROM ${MICROMAMBA_IMAGE} AS micromamba

# ./dev installs the compilers and the libraries. The wheel has the CUDA kernels, UCX and verbs.
FROM base AS wheel
COPY --from=micromamba /bin/micromamba /usr/local/bin/
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache ./dev wheel /usr/local/bin/python

FROM ${VLLM_IMAGE} AS vllm
ARG PYTHON_VERSION
RUN --mount=from=wheel,source=/src/dist,target=/wheels \
    theirs=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())') \
    && if [ "$theirs" != "$PYTHON_VERSION" ]; then \
        echo "build again with --build-arg PYTHON_VERSION=$theirs" >&2; exit 1; \
    fi \
    && uv pip install --system --no-cache /wheels/kvferry-*.whl
USER 2000:0
WORKDIR /home/vllm
RUN kvferry --version && python3 -c 'import kvferry'

FROM ${SGLANG_IMAGE} AS sglang
RUN --mount=from=wheel,source=/src/dist,target=/wheels \
    python3 -m pip install --no-cache-dir --break-system-packages /wheels/kvferry-*.whl \
    && useradd --uid 10001 --create-home sglang
USER 10001:10001
RUN kvferry --version && python3 -c 'import kvferry'

FROM base AS cpu
RUN groupadd --gid 10001 kvferry \
    && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin kvferry \
    && install -d -o kvferry -g kvferry /run/kvferry
COPY --chmod=755 deploy/sample_engine.py /usr/local/bin/kvferry-sample-engine
RUN --mount=from=wheel,source=/src/dist,target=/wheels \
    pip install "$(echo /wheels/kvferry-*.whl)[proxy]" "numpy>=2.1"
USER 10001:10001
RUN kvferry --version && kvferry-sample-engine --help >/dev/null
ENTRYPOINT ["kvferry"]
CMD ["serve", "--socket", "/run/kvferry/agent.sock"]

# The container runtime brings the driver, on some clusters to this folder.
FROM cpu AS cuda
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
