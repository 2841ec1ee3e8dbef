# docker compose -f deploy/compose.yaml up. docs/deploy.md lists the variables.
name: cil

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  logging:
    driver: json-file
    options: { max-size: 20m, max-file: "3" }

x-build: &build
  context: ..
  dockerfile: deploy/Dockerfile
  args:
    TORCH: ${TORCH:-pypi}
    PACKAGES: ${CIL_PACKAGES:-}

x-role: &role
  <<: *confined
  environment:
    CIL_LOG: ${CIL_LOG:-info}
    CIL_LOG_FORMAT: ${CIL_LOG_FORMAT:-text}
    # The roles talk over a private network of this host, and ports are published on loopback only.
    CIL_INSECURE: "true"
  healthcheck:
    test: [CMD, check-ready, "9100"]
    interval: 5s
    start_period: 3m
  depends_on: &after-token
    token: { condition: service_completed_successfully }

x-files: &files
  type: bind
  source: ${CIL_FILES:-../examples}
  target: /workspace
  read_only: true

services:
  token:
    <<: *confined
    build: { <<: *build, target: replay }
    entrypoint: [ensure-token, /secrets/token]
    restart: "no"
    network_mode: none
    volumes: ["secrets:/secrets"]

  replay:
    <<: *role
    build: { <<: *build, target: replay }
    command: [--listen=0.0.0.0:7071, --http=0.0.0.0:9100, --token-file=/secrets/token, --dir=/data]
    volumes: ["secrets:/secrets:ro", "replay:/data"]

  learner:
    <<: *role
    build: { <<: *build, target: learner }
    command:
      - learner
      - --stay
      - --device=${CIL_DEVICE:-auto}
      - --listen=0.0.0.0:7070
      - --http=0.0.0.0:9100
      - --token-file=/secrets/token
      - --replay=http://replay:7071
      - --out=/data/${CIL_FOLDER:-${CIL_RUN:-lava-river}}
      - --
      - ${CIL_RUN:-lava-river}
    volumes: ["secrets:/secrets:ro", "runs:/data", *files]
    ports: ["127.0.0.1:${CIL_PAGE_PORT:-9100}:9100", "127.0.0.1:${CIL_GRPC_PORT:-7070}:7070"]
    # A bad config fails every time.
    restart: on-failure:5
    # It finishes its update and saves a checkpoint, before the replay stops.
    stop_grace_period: 5m
    depends_on:
      <<: *after-token
      replay: { condition: service_started }

  actor:
    <<: *role
    build: { <<: *build, target: actor }
    command: [actor, --stay, "--learner=http://learner:7070", --http=0.0.0.0:9100, --token-file=/secrets/token]
    volumes: ["secrets:/secrets:ro", *files]
    deploy:
      replicas: ${CIL_ACTORS:-1}
    # An actor starts a thread for each CPU that it may use.
    cpus: ${CIL_ACTOR_CPUS:-1}

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.size=2GB
    volumes:
      - ./prometheus/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./chart/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${CIL_PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      start_period: 1m

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    environment:
      # There is no account. Visitors can only look, at what Prometheus shows them anyway.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cil.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./grafana/datasources.yaml:/etc/grafana/provisioning/datasources/cil.yaml:ro
      - ./grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/cil.yaml:ro
      - ./chart/monitoring/dashboard.json:/etc/grafana/dashboards/cil.json:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:${CIL_GRAFANA_PORT:-3000}:3000"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      start_period: 2m

volumes:
  secrets:
  runs:
  replay:
  prometheus:
  grafana:
