FROM python:3.14-slim-bookworm

ENV UV_SYSTEM_PYTHON=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
RUN pip install --no-cache-dir uv==0.14.1

# `torch` takes PyTorch's CPU build. `cuda` takes the GPU libraries too, which are several GB.
ARG EXTRA=torch
WORKDIR /src
COPY pyproject.toml uv.lock ./
# The lock serves as constraints, because installing from it would always bring CUDA.
RUN uv export --frozen --no-default-groups --extra "$EXTRA" --no-emit-project --no-hashes \
      --quiet --output-file locked.txt \
    && if [ "$EXTRA" = torch ]; then export UV_TORCH_BACKEND=cpu; fi \
    && uv pip install --requirements pyproject.toml --extra "$EXTRA" --constraints locked.txt

COPY README.md ./
COPY driftrec driftrec
RUN uv pip install --no-deps . \
    && useradd --uid 1000 --home-dir /data --create-home driftrec

# The home holds seeds, downloads and compiled kernels, so a volume there keeps all three.
USER 1000
WORKDIR /data
ENV PYTHONUNBUFFERED=1
# A new volume starts with these. Another kind of processor compiles its own on first use.
RUN driftrec compile
ENTRYPOINT ["driftrec"]
