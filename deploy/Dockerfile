# From the root of the checkout, with BuildKit:
#
#   docker build -f deploy/Dockerfile --target cpu -t kvferry:0.1.0 .
#   docker build -f deploy/Dockerfile --target cuda -t kvferry:0.1.0-cuda .
#   docker build -f deploy/Dockerfile --target vllm -t kvferry:0.1.0-vllm --build-arg PYTHON_VERSION=3.14 .
#
# For the vllm target, PYTHON_VERSION must be that of vLLM's image.
ARG PYTHON_VERSION=3.11
ARG CUDA_IMAGE=nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG VLLM_IMAGE=vllm/vllm-openai:v0.35.0

FROM python:${PYTHON_VERSION}-slim-bookworm AS base
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

FROM ${CUDA_IMAGE} AS nvidia
# The wheel carries the CUDA runtime, and so its licence.
RUN cp /usr/share/doc/cuda-cudart-[0-9]*/copyright /usr/local/cuda/EULA.txt

FROM base AS toolkit
COPY --from=nvidia /usr/local/cuda/ /usr/local/cuda/
ENV PATH=/usr/local/cuda/bin:$PATH

# ./dev installs the compilers and the libraries, and builds for CUDA where it finds the toolkit.
FROM base AS wheel-cpu
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache ./dev wheel /usr/local/bin/python

FROM toolkit AS wheel-cuda
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/root/.cache/ccache ./dev wheel /usr/local/bin/python \
    && grep -qx KVFERRY_CUDA:BOOL=ON build-wheel-*/CMakeCache.txt

# GPUDirect needs a UCX that was built with CUDA, and Debian's was not.
FROM toolkit AS ucx
ARG UCX_VERSION=1.22.0
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libibverbs-dev librdmacm-dev make pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
ADD https://github.com/openucx/ucx/releases/download/v${UCX_VERSION}/ucx-${UCX_VERSION}.tar.gz ucx.tar.gz
RUN tar -xzf ucx.tar.gz --strip-components=1 \
    && ./contrib/configure-release-mt --prefix=/opt/ucx --disable-static \
        --with-cuda=/usr/local/cuda --with-verbs --with-rdmacm \
    && make -j "$(nproc)" install-strip \
    && cp -P /usr/local/cuda/lib64/libcudart.so.* /opt/ucx/lib/ \
    && cp LICENSE /usr/local/cuda/EULA.txt /opt/ucx/

FROM base AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends ibverbs-providers librdmacm1 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 kvferry \
    && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin kvferry \
    && install -d -o kvferry -g kvferry /run/kvferry
COPY --chmod=755 deploy/sample_engine.py /usr/local/bin/kvferry-sample-engine
ENTRYPOINT ["kvferry"]
CMD ["serve", "--socket", "/run/kvferry/agent.sock"]

FROM ${VLLM_IMAGE} AS vllm
ARG PYTHON_VERSION
COPY --from=ucx /opt/ucx /opt/ucx
RUN apt-get update \
    && apt-get install -y --no-install-recommends ibverbs-providers librdmacm1 \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel-cuda,source=/src/dist,target=/wheels \
    theirs=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())') \
    && if [ "$theirs" != "$PYTHON_VERSION" ]; then \
        echo "build again with --build-arg PYTHON_VERSION=$theirs" >&2; exit 1; \
    fi \
    && uv pip install --system --no-cache /wheels/kvferry-*.whl
ENV KVFERRY_UCX=/opt/ucx
USER 2000:0
WORKDIR /home/vllm
RUN kvferry --version && python3 -c 'import kvferry'

FROM runtime AS cuda
COPY --from=ucx /opt/ucx /opt/ucx
RUN --mount=from=wheel-cuda,source=/src/dist,target=/wheels \
    pip install "$(echo /wheels/kvferry-*.whl)[proxy]" "numpy>=2.1"
# The container runtime brings the driver, on some clusters to this folder.
ENV KVFERRY_UCX=/opt/ucx LD_LIBRARY_PATH=/usr/local/nvidia/lib64 NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
RUN kvferry --version && kvferry-sample-engine --help >/dev/null

FROM runtime AS cpu
# The wheel's own UCX has no RDMA.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libucx0 \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel-cpu,source=/src/dist,target=/wheels \
    pip install "$(echo /wheels/kvferry-*.whl)[proxy]" "numpy>=2.1"
ENV KVFERRY_UCX=system
USER 10001:10001
RUN kvferry --version && kvferry-sample-engine --help >/dev/null
