# One crawl on one machine. docs/docker.md explains how to use it.
name: webatlas

x-webatlas: &webatlas
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    REDIS_URL: redis://redis:6379
    # Passed through if set, for example by servers.env.
    WEBATLAS_SECRET:
    WEBATLAS_STORE:
    WEBATLAS_INDEX:
    AWS_ENDPOINT_URL:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
  volumes:
    - data:/data
  init: true
  read_only: true
  tmpfs:
    - /tmp
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  redis:
    image: redis:7.4-alpine
    command: [redis-server, --appendonly, "yes", --save, ""]
    volumes:
      - redis:/data
    networks: [frontier]
    healthcheck:
      # redis-cli succeeds on an error reply too, such as the one sent while Redis loads.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 5m
    stop_grace_period: 1m
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -dir=/data, -ip.bind=0.0.0.0, -master.telemetry=false]
    environment:
      AWS_ACCESS_KEY_ID:
      AWS_SECRET_ACCESS_KEY:
    volumes:
      - s3:/data
    networks: [frontier]
    profiles: [servers]
    healthcheck:
      # Creates the bucket, and passes once it exists.
      test:
        - CMD-SHELL
        - >-
          echo s3.bucket.list | weed shell | grep -q crawls
          || { echo s3.bucket.create -name crawls | weed shell; false; }
      interval: 30s
      start_interval: 2s
      start_period: 1m
    restart: unless-stopped

  opensearch:
    image: opensearchproject/opensearch:3.5.0
    environment:
      discovery.type: single-node
      DISABLE_SECURITY_PLUGIN: "true" # No port is published.
      DISABLE_INSTALL_DEMO_CONFIG: "true"
    volumes:
      - opensearch:/usr/share/opensearch/data
    networks: [frontier]
    profiles: [servers]
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow"]
      interval: 10s
      start_period: 3m
    restart: unless-stopped

  worker:
    <<: *webatlas
    command: [crawl, --wait, --workers, "1", --no-build]
    networks: [default, frontier]
    depends_on:
      redis:
        condition: service_healthy
      s3:
        condition: service_healthy
        required: false
    healthcheck:
      test: [CMD, python, /opt/webatlas/health.py, worker]
      interval: 30s
      timeout: 15s
      start_period: 1m
    ulimits:
      nofile: 65536
    stop_grace_period: 1m # Time to finish in-flight requests and flush to disk.
    restart: unless-stopped

  build:
    <<: *webatlas
    command: [build]
    networks: [frontier]
    depends_on:
      opensearch:
        condition: service_healthy
        required: false
    profiles: [jobs]

  app:
    <<: *webatlas
    command: [serve, --host, 0.0.0.0, --port, "8080"]
    networks: [default, frontier]
    depends_on:
      worker:
        condition: service_healthy # The first worker creates the data directory.
    ports:
      - 127.0.0.1:${WEBATLAS_PORT:-8080}:8080
    healthcheck:
      test: [CMD, python, /opt/webatlas/health.py, app, "8080"]
      interval: 30s
      timeout: 15s
      start_period: 30s
    restart: unless-stopped

networks:
  frontier:
    internal: true

volumes:
  data:
  redis:
  s3:
  opensearch:
