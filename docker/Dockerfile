# Build from the repository's root:
#   docker build -f docker/Dockerfile -t rankcast .
#   docker build -f docker/Dockerfile --target trainer -t rankcast-trainer .

FROM python:3.12-slim AS build
ARG EXTRAS=wandb,mp4
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY client client
COPY src src
COPY daemon daemon
RUN python -m venv /opt/rankcast && /opt/rankcast/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.12-slim AS base
# Rings and the ipc socket are private to their user, so the daemon and the trainers share this one.
# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 1000 --user-group --create-home rankcast \
    && install -d -o rankcast -g rankcast -m 755 /runs \
    && install -d -o rankcast -g rankcast -m 700 /spool /state /keys
COPY --from=build /opt/rankcast /opt/rankcast
ENV PATH=/opt/rankcast/bin:$PATH RANKCAST_SPOOL=/spool RANKCAST_STATE=/state
WORKDIR /home/rankcast

# The example job. Your own trainer needs only rankcast installed, and the same user id.
FROM base AS trainer
RUN pip install --no-cache-dir torch
COPY examples/launchers/train.py /opt/example/train.py
USER 1000:1000
CMD ["python", "/opt/example/train.py"]

FROM base AS daemon
COPY docker/rankcast.toml /etc/rankcast/rankcast.toml
USER 1000:1000
EXPOSE 7227 7228
HEALTHCHECK --interval=10s --timeout=8s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1:7228'); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["rankcast", "daemon", "--config", "/etc/rankcast/rankcast.toml"]
