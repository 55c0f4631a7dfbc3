# Build from the repository's root: docker build -f docker/Dockerfile -t webatlas .
FROM python:3.14-slim-bookworm AS install
WORKDIR /src
COPY . .
# Bytecode is compiled here, because the image's user cannot write it later.
RUN python -m venv /opt/webatlas \
 && /opt/webatlas/bin/pip install --no-cache-dir --compile --constraint constraints.txt '.[s3]' \
 && /opt/webatlas/bin/pip uninstall --yes pip
# Remove the unused test suites that the largest libraries ship.
WORKDIR /opt/webatlas/lib/python3.14/site-packages
RUN find scipy twisted -type d \( -name tests -o -name test \) -prune -exec rm -r {} +

FROM python:3.14-slim-bookworm
# --build-arg BROWSER=1 adds Chromium, for sites that need JavaScript.
ARG BROWSER=
# hadolint ignore=DL3008
RUN if [ -n "$BROWSER" ]; then \
      apt-get update \
      && apt-get install --yes --no-install-recommends chromium-headless-shell fonts-dejavu-core \
      && rm -r /var/lib/apt/lists/*; \
    fi
COPY --from=install /opt/webatlas /opt/webatlas
COPY docker/health.py /opt/webatlas/health.py
RUN useradd --uid 10001 --user-group --no-create-home webatlas \
 && install -d -o webatlas -g webatlas /data
ENV PATH=/opt/webatlas/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    WEBATLAS_DATA=/data
USER 10001:10001
WORKDIR /data
VOLUME /data
ENTRYPOINT ["webatlas"]
CMD ["--help"]
