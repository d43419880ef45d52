# A team's server. docs/guide/team.md says what goes in .env, and how to put TLS in front.
name: foldctl

x-foldctl: &foldctl
  build: .
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes: ["data:/data"]
  env_file: [{ path: .env, required: false }]
  environment:
    FOLDCTL_SECRET_KEY: ${FOLDCTL_SECRET_KEY:?put the output of openssl rand -hex 32 in .env}
    FOLDCTL_URL: ${FOLDCTL_URL:-http://localhost:8750}
    DATABASE_URL: postgres://foldctl:${POSTGRES_PASSWORD:?put the output of openssl rand -hex 32 in .env}@postgres/foldctl
    REDIS_URL: redis://:${REDIS_PASSWORD:?put the output of openssl rand -hex 32 in .env}@redis/0
    # The port is open to this machine only, and its proxy reaches us from one of Docker's private networks.
    FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-172.16.0.0/12,192.168.0.0/16}
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

services:
  web: # its health check is the image's
    <<: *foldctl
    command: [foldctl, serve, --host, 0.0.0.0, --processes, "${WEB_PROCESSES:-2}"]
    ports: ["127.0.0.1:8750:8750"]
    stop_grace_period: 11m # a stream has ten minutes to end

  worker:
    <<: *foldctl
    command: [foldctl, worker, --no-scheduler, --concurrency, "${WORKER_PROCESSES:-2}"]
    stop_grace_period: 3m
    healthcheck:
      test: celery --app foldctl.celery inspect ping --timeout 10 --destination "celery@$$(hostname)"
      interval: 60s
      timeout: 30s
      start_period: 60s

  scheduler:
    <<: *foldctl
    command: [foldctl, scheduler]
    healthcheck:
      test: find "$$FOLDCTL_HOME/scheduler-alive" -mmin -1 | grep -q .
      interval: 20s
      start_period: 60s

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: foldctl
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put the output of openssl rand -hex 32 in .env}
    command: [postgres, -c, max_connections=200, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username foldctl
      interval: 5s
      start_period: 60s

  redis: # it carries only the ids of jobs, which are rows in PostgreSQL, so it keeps nothing on disk
    image: redis:7
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?put the output of openssl rand -hex 32 in .env}
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 5s

volumes:
  data:
  postgres:
