FROM python:3.13-slim

ENV PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/clickodds \
    CLICKODDS_HOST=0.0.0.0 \
    CLICKODDS_DATA_DIR=/data

COPY pyproject.toml README.md /src/
COPY app /src/app
RUN pip install --no-cache-dir '/src[cluster]' \
    && useradd --system --uid 10001 clickodds \
    && install -d -o clickodds /data /var/cache/clickodds

USER 10001
# On a processor like the builder's, a container then starts without compiling.
RUN python -c "from clickodds.service.warmup import compile_kernels; compile_kernels()"

VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=120s CMD ["python", "-c", \
    "import os, urllib.request as r; r.urlopen(f\"http://127.0.0.1:{os.getenv('CLICKODDS_PORT', 8000)}/readyz\", timeout=5)"]
ENTRYPOINT ["clickodds"]
CMD ["serve"]
