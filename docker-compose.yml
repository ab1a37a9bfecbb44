# A whole federation on one machine: `docker compose up --build`. It needs Compose 2.
# docs/deployment.md lists the variables.

x-step: &step
  image: ${FED_IMAGE:-keystroke-federation}
  pull_policy: never
  user: &user ${FED_USER:-1000:1000}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-clients: &clients
  <<: *step
  command: compose-step clients ${FED_CLIENT_FLAGS:-}
  networks: [federation]
  depends_on:
    coordinator: { condition: service_healthy }

x-config: &config
  type: bind
  source: ${FED_RECIPE:-./configs/default.toml}
  target: /config.toml
  read_only: true

x-runs: &runs ${FED_RUNS:-./runs}:/runs

services:
  # The one step that runs as root.
  ownership:
    <<: *step
    build:
      context: .
      args: [BUILD_IMAGE, RUNTIME_IMAGE]
    user: "0:0"
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    command: compose-step ownership
    environment:
      OWNER: *user
      SETTINGS: ${FED_CORPUS:-} ${FED_CLIENTS:-} ${FED_SERVER_FLAGS:-}
    volumes:
      - *runs
      - *config
      - coordinator:/volumes/coordinator
      - clients-1:/volumes/clients-1
      - clients-2:/volumes/clients-2
      - clients-3:/volumes/clients-3
      - clients-4:/volumes/clients-4

  # Splits the corpus, and gives each client group its shards and credentials.
  deal:
    <<: *step
    network_mode: none
    command: compose-step deal ${FED_CORPUS:+--data /corpus} ${FED_CLIENTS:+--clients} ${FED_CLIENTS:-}
    tmpfs: [/tmp]
    volumes:
      - *config
      - { type: bind, source: "${FED_CORPUS:-/dev/null}", target: /corpus, read_only: true }
      - coordinator:/volumes/coordinator
      - clients-1:/volumes/clients-1
      - clients-2:/volumes/clients-2
      - clients-3:/volumes/clients-3
      - clients-4:/volumes/clients-4
    depends_on:
      ownership: { condition: service_completed_successfully }

  coordinator:
    <<: *step
    command: compose-step coordinator ${FED_SERVER_FLAGS:-}
    # Only the coordinator has internet access, for a config that names a backbone.
    networks: [federation, default]
    ports: ["127.0.0.1:${FED_STATUS_PORT:-9151}:9151"]
    environment: [HF_ENDPOINT]
    volumes:
      - *runs
      - *config
      - coordinator:/data
      - ${FED_MODEL_CACHE:-model-cache}:/cache
    healthcheck:
      test: [CMD, compose-step, ready]
      interval: 2s
      # A backbone may have to be downloaded first.
      start_period: 30m
    depends_on:
      deal: { condition: service_completed_successfully }

  clients-1: { <<: *clients, volumes: ["clients-1:/data"] }
  clients-2: { <<: *clients, volumes: ["clients-2:/data"] }
  clients-3: { <<: *clients, volumes: ["clients-3:/data"] }
  clients-4: { <<: *clients, volumes: ["clients-4:/data"] }

networks:
  federation: { internal: true }

volumes:
  coordinator:
  model-cache:
  clients-1:
  clients-2:
  clients-3:
  clients-4:
