FROM python:3.14-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY service service
COPY worker worker
RUN python -m venv /opt/exemplar \
    && /opt/exemplar/bin/pip install --no-cache-dir --constraint constraints.txt .
# Kernels are compiled for this machine's CPU, into the read-only cache under the prefix.
# On another model of CPU a worker compiles its own into EXEMPLAR_CACHE_DIR, while it serves jobs.
RUN EXEMPLAR_CACHE_DIR=/opt/exemplar/share/exemplar /opt/exemplar/bin/python -P -m exemplar_core.warmup

FROM python:3.14-slim
RUN useradd --create-home --uid 10001 exemplar \
    && install --directory --owner exemplar /var/cache/exemplar /var/lib/exemplar
COPY --from=build /opt/exemplar /opt/exemplar
ENV PATH=/opt/exemplar/bin:$PATH EXEMPLAR_CACHE_DIR=/var/cache/exemplar
USER 10001
WORKDIR /home/exemplar
EXPOSE 8000
CMD ["exemplar", "api", "--host", "0.0.0.0"]
