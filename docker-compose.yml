# There are no default secrets. Make them once (hex, as the password goes into URLs):
#
#   for name in RABBITMQ_PASSWORD RABBITMQ_COOKIE INTURN_TOKEN INTURN_SIGNING_KEY; do
#     echo "$name=$(openssl rand -hex 24)"; done > .env
#
#   docker compose up                one broker, two workers, the API on 8000, the management UI on 15672
#   docker compose up rabbitmq       the broker alone
#   docker compose up cluster-api    three brokers, two workers, the API on 8001, management UIs from 15673

name: inturn

x-broker: &broker
  image: rabbitmq:4.3.6-management
  # As root, an early health check would create an Erlang cookie file that the broker cannot read.
  user: rabbitmq
  restart: unless-stopped
  stop_grace_period: 60s
  environment:
    RABBITMQ_DEFAULT_USER: inturn
    RABBITMQ_DEFAULT_PASS: ${RABBITMQ_PASSWORD:?put it in .env, as the top of docker-compose.yml shows}
    RABBITMQ_ERLANG_COOKIE: ${RABBITMQ_COOKIE:?put it in .env, as the top of docker-compose.yml shows}
  configs:
    - &settings { source: settings, target: /etc/rabbitmq/conf.d/20-inturn.conf }
    - &advanced { source: advanced, target: /etc/rabbitmq/advanced.config }
    - &plugins { source: plugins, target: /etc/rabbitmq/enabled_plugins }
    - &erlang { source: erlang, target: /etc/rabbitmq/rabbitmq-env.conf }
  healthcheck:
    test: [CMD, rabbitmq-diagnostics, -q, check_port_listener, "5672"]
    interval: 10s
    timeout: 10s
    start_period: 60s

x-cluster-node: &cluster-node
  <<: *broker
  profiles: [cluster]
  configs:
    - *settings
    - *advanced
    - *plugins
    - *erlang
    - { source: cluster, target: /etc/rabbitmq/conf.d/30-cluster.conf }

x-one-broker: &one-broker
  INTURN_URL: amqp://inturn:${RABBITMQ_PASSWORD}@rabbitmq:5672/
  INTURN_MANAGEMENT_URL: http://inturn:${RABBITMQ_PASSWORD}@rabbitmq:15672
  INTURN_PUBLIC_URL: ${INTURN_PUBLIC_URL:-http://127.0.0.1:8000}
  INTURN_SIGNING_KEY: &signing-key ${INTURN_SIGNING_KEY:?put it in .env, as the top of docker-compose.yml shows}

x-three-brokers: &three-brokers
  INTURN_URL: "amqp://inturn:${RABBITMQ_PASSWORD}@rabbitmq-1:5672/,\
    amqp://inturn:${RABBITMQ_PASSWORD}@rabbitmq-2:5672/,\
    amqp://inturn:${RABBITMQ_PASSWORD}@rabbitmq-3:5672/"
  INTURN_MANAGEMENT_URL: http://inturn:${RABBITMQ_PASSWORD}@rabbitmq-1:15672
  INTURN_PUBLIC_URL: ${INTURN_PUBLIC_URL:-http://127.0.0.1:8001}
  INTURN_SIGNING_KEY: *signing-key

x-worker: &worker
  build: .
  command: [inturn, worker, "examples.firmware:app", --host, 0.0.0.0, --port, "9100"]
  restart: unless-stopped
  # Longer than the worker's own 25 s grace, so that running steps finish before Docker kills it.
  stop_grace_period: 40s
  deploy:
    replicas: 2
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9100/readyz')"]
    interval: 5s
    timeout: 5s
    start_period: 30s

x-api: &api
  build: .
  command: [inturn, api, "examples.firmware:app", --host, 0.0.0.0, --port, "8000"]
  restart: unless-stopped
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
    interval: 5s
    timeout: 5s
    start_period: 30s

services:
  rabbitmq:
    <<: *broker
    # RabbitMQ files its data under the host name, which must therefore outlive the container.
    hostname: rabbitmq
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["rabbitmq:/var/lib/rabbitmq"]

  worker:
    <<: *worker
    environment: *one-broker
    depends_on:
      rabbitmq: { condition: service_healthy }

  api:
    <<: *api
    environment:
      <<: *one-broker
      INTURN_TOKEN: &token ${INTURN_TOKEN:?put it in .env, as the top of docker-compose.yml shows}
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      worker: { condition: service_healthy }

  rabbitmq-1:
    <<: *cluster-node
    hostname: rabbitmq-1
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["rabbitmq-1:/var/lib/rabbitmq"]

  rabbitmq-2:
    <<: *cluster-node
    hostname: rabbitmq-2
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["rabbitmq-2:/var/lib/rabbitmq"]

  rabbitmq-3:
    <<: *cluster-node
    hostname: rabbitmq-3
    ports: ["127.0.0.1:5675:5672", "127.0.0.1:15675:15672"]
    volumes: ["rabbitmq-3:/var/lib/rabbitmq"]

  cluster-worker:
    <<: *worker
    profiles: [cluster]
    environment: *three-brokers
    # A queue gets replicas only on the nodes that have joined when the first worker declares it.
    depends_on:
      rabbitmq-1: { condition: service_healthy }
      rabbitmq-2: { condition: service_healthy }
      rabbitmq-3: { condition: service_healthy }

  cluster-api:
    <<: *api
    profiles: [cluster]
    environment:
      <<: *three-brokers
      INTURN_TOKEN: *token
    ports: ["127.0.0.1:8001:8000"]
    depends_on:
      cluster-worker: { condition: service_healthy }

configs:
  settings: { file: rabbitmq/rabbitmq.conf }
  advanced: { file: rabbitmq/advanced.config }
  plugins: { file: rabbitmq/enabled_plugins }
  erlang: { file: rabbitmq/rabbitmq-env.conf }
  cluster: { file: rabbitmq/cluster.conf }

volumes:
  rabbitmq:
  rabbitmq-1:
  rabbitmq-2:
  rabbitmq-3:
