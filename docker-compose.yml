# `docker compose up`, then open http://127.0.0.1:8000 (live page) and http://127.0.0.1:3000
# (Grafana). docs/compose.md has the rest.

x-service: &service
  restart: on-failure
  logging: {driver: local}  # the default driver never rotates

x-patience: &patience
  interval: 5s
  timeout: 10s
  start_period: 5m  # a first start compiles the learners

x-driftrec: &driftrec
  <<: *service
  build: {context: ., dockerfile: infra/Dockerfile}
  init: true
  volumes: ["driftrec:/data"]

x-synthetic: &synthetic
  DRIFTREC_BROKERS: kafka:9092
  DRIFTREC_TOPIC: synthetic
  DRIFTREC_STATE: redis://redis:6379/0
  DRIFTREC_CHECKPOINT__INTERVAL: "1"
  # Synthetic users meet every item many times, at random. Only ratings show what they like.
  DRIFTREC_RANKING__LIKED_FROM: "4"
  DRIFTREC_RANKING__REPEATS: "true"

x-movielens: &movielens
  DRIFTREC_BROKERS: kafka:9092
  DRIFTREC_TOPIC: movielens
  DRIFTREC_STATE: redis://redis:6379/1
  DRIFTREC_CHECKPOINT__INTERVAL: "1"

x-sharded: &sharded
  <<: *synthetic
  DRIFTREC_TOPIC: sharded
  DRIFTREC_STATE: redis://redis:6379/3
  DRIFTREC_SHARDS: "2"
  DRIFTREC_PEERS: http://api-shard-0:8000 http://api-shard-1:8000

services:
  kafka:
    <<: *service
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # By size alone, so that a stack that was off for weeks has lost nothing.
      KAFKA_LOG_RETENTION_MS: "-1"
      KAFKA_LOG_RETENTION_BYTES: "1000000000"
      KAFKA_LOG_SEGMENT_BYTES: "100000000"
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *patience
      test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/9092"]

  redis:
    <<: *service
    image: redis:8.2.2-bookworm
    user: redis
    command: redis-server --appendonly yes
    volumes: ["redis:/data"]
    healthcheck:
      <<: *patience
      test: [CMD, sh, -c, "redis-cli ping | grep -q PONG"]

  search: &search
    <<: *driftrec
    restart: "no"
    entrypoint: [sh, -c]
    command:
      - >-
        test -e "$$SEED/seed.json" || exec driftrec search "$$SOURCE" --out "$$SEED"
        --budget "${SEARCH_BUDGET:-30s}" --set search.max_events=50000 --set search.workers=2
    environment: {SOURCE: synthetic, SEED: /data/seeds/synthetic}

  producer:
    <<: *driftrec
    command: replay synthetic --resume --rate ${RATE:-10000}
    environment: *synthetic
    depends_on:
      kafka: {condition: service_healthy}
      search: {condition: service_completed_successfully}

  trainer: &trainer
    <<: *driftrec
    command: train --from-seed /data/seeds/synthetic --metrics-host 0.0.0.0 --metrics-port 9464
    environment: *synthetic
    stop_grace_period: 30s
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
      search: {condition: service_completed_successfully}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, &get "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])",
        "http://127.0.0.1:9464/readyz"]

  api: &api
    <<: *driftrec
    # Open to whoever reaches the port, which only this machine does.
    command: serve --host 0.0.0.0 --port 8000 --open-to-anyone
    environment: *synthetic
    ports: ["127.0.0.1:${API_PORT:-8000}:8000"]
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, *get, "http://127.0.0.1:8000/v1/recommendations?user=u1"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command: >-
      --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus
      --storage.tsdb.retention.time=7d --storage.tsdb.retention.size=512MB
    volumes: ["./infra/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -Y, "off", -qO-, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *service
    image: grafana/grafana:12.3.3
    environment:
      # Everyone is a viewer. There is no account, and so no password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/driftrec.json
    volumes:
      - ./infra/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./infra/grafana/datasources:/etc/grafana/provisioning/datasources:ro
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    depends_on: [prometheus]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -Y, "off", -qO-, "http://127.0.0.1:3000/api/health"]

  # A second pipeline, beside the synthetic one.
  search-movielens:
    <<: *search
    profiles: [movielens]
    environment: {SOURCE: "${MOVIELENS:-ml-1m}", SEED: /data/seeds/movielens}

  producer-movielens:
    <<: *driftrec
    profiles: [movielens]
    command: replay ${MOVIELENS:-ml-1m} --resume --rate ${RATE:-2000}
    environment: *movielens
    depends_on:
      kafka: {condition: service_healthy}
      search-movielens: {condition: service_completed_successfully}

  trainer-movielens:
    <<: *trainer
    profiles: [movielens]
    command: train --from-seed /data/seeds/movielens --metrics-host 0.0.0.0 --metrics-port 9464
    environment: *movielens
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
      search-movielens: {condition: service_completed_successfully}

  api-movielens:
    <<: *api
    profiles: [movielens]
    environment: *movielens
    ports: ["127.0.0.1:${MOVIELENS_PORT:-8001}:8000"]

  # A second trainer on the synthetic topic, with a state of its own.
  trainer-gpu:
    <<: *trainer
    profiles: [gpu]
    build: {context: ., dockerfile: infra/Dockerfile, args: {EXTRA: cuda}}
    environment:
      <<: *synthetic
      DRIFTREC_STATE: redis://redis:6379/2
      DRIFTREC_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  # A pipeline of two shards: three equal trainers, of which one is a spare, and a server for each.
  producer-shards:
    <<: *driftrec
    profiles: [shards]
    command: replay synthetic --resume --partitions 4 --rate ${RATE:-10000}
    environment: *sharded
    depends_on:
      kafka: {condition: service_healthy}

  trainer-a: &shard-trainer
    <<: *trainer
    profiles: [shards]
    command: train --metrics-host 0.0.0.0 --metrics-port 9464
    environment: *sharded
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}

  trainer-b: *shard-trainer

  trainer-c: *shard-trainer

  api-shard-0:
    <<: *api
    profiles: [shards]
    command: serve --shard 0 --host 0.0.0.0 --port 8000 --open-to-anyone
    environment: *sharded
    ports: ["127.0.0.1:${SHARDS_PORT:-8002}:8000"]

  api-shard-1:
    <<: *api
    profiles: [shards]
    command: serve --shard 1 --host 0.0.0.0 --port 8000 --open-to-anyone
    environment: *sharded
    ports: []

volumes:
  driftrec:
  kafka:
  redis:
  prometheus:
