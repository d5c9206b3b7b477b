# `docker compose up` in this folder, then open the address that `view` prints, or TensorBoard at http://127.0.0.1:6006.
name: rankcast

x-service: &service
  build: { context: .., dockerfile: docker/Dockerfile, target: daemon }
  user: "1000:1000"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the keys for TCP on the first start, and leaves them alone after that.
  keys:
    <<: *service
    command: [rankcast, keygen, /keys]
    volumes: ["keys:/keys"]
    network_mode: none
    healthcheck: { disable: true }

  daemon:
    <<: *service
    depends_on:
      keys: { condition: service_completed_successfully }
    command: [rankcast, daemon, --config, /etc/rankcast/rankcast.toml]
    environment:
      RANKCAST_WEBHOOK_URL:
      WANDB_API_KEY:
      WANDB_API_KEY_FILE: /run/secrets/wandb_api_key
    secrets: [wandb_api_key]
    volumes:
      - ./rankcast.toml:/etc/rankcast/rankcast.toml:ro
      - keys:/keys:ro
      - runs:/runs
      - spool:/spool
      - state:/state
    ports:
      - "127.0.0.1:7227:7227" # ranks outside the compose project
      - "127.0.0.1:7228:7228" # /healthz and /metrics
    restart: unless-stopped
    stop_grace_period: 40s # the drain takes up to 25 s

  tensorboard:
    <<: *service
    command: [tensorboard, --logdir, /runs, --host, 0.0.0.0, --port, "6006", --samples_per_plugin, images=1000]
    volumes: ["runs:/runs:ro"]
    ports: ["127.0.0.1:6006:6006"]
    restart: unless-stopped
    healthcheck: { disable: true }

  # `docker compose logs view` has its address, with a token that is new at each start.
  view:
    <<: *service
    command: [rankcast, view, /runs, --host, 0.0.0.0, --port, "6060"]
    volumes: ["runs:/runs:ro"]
    ports: ["127.0.0.1:6060:6060"]
    restart: unless-stopped
    healthcheck: { disable: true }

  # An example: replace it with your job. Keep the user, the address and the two volumes.
  trainer:
    <<: *service
    build: { context: .., dockerfile: docker/Dockerfile, target: trainer }
    depends_on:
      daemon: { condition: service_healthy }
    command:
      - torchrun
      - --nproc-per-node=2
      - --master-addr=127.0.0.1
      - --master-port=29500
      - /opt/example/train.py
      - example
      - --steps=${STEPS:-300}
    environment:
      RANKCAST_ADDRESS: ipc:///spool/daemon.socket
      RANKCAST_SINKS:
      GLOO_SOCKET_IFNAME: lo
    volumes:
      - spool:/spool
      - state:/state # overflow files, so that the daemon can deliver them if the trainer is killed
    stop_grace_period: 40s

volumes:
  keys:
  runs:
  state: # inboxes: what the daemon has acknowledged and not yet written must outlive its container
  spool: # rings. Not a tmpfs, which Docker clears when the last container that uses it stops

secrets:
  wandb_api_key:
    file: ${WANDB_API_KEY_FILE:-/dev/null}
