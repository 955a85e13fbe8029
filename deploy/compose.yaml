# A fleet on one host, to start from. NOT RUN: the tests only validate this file with `docker-compose config`.
# Put POSTGRES_PASSWORD, S3_SECRET and APP_DIR in a .env file beside it. See docs/many-machines.md.
name: orchestral

services:
  worker:
    build:
      context: ..
      dockerfile_inline: |
        FROM python:3.13-slim
        COPY pyproject.toml README.md LICENSE /orchestral/
        COPY src /orchestral/src
        RUN pip install --no-cache-dir "/orchestral[cli,ffmpeg,postgres,s3,temporal]"
        USER nobody
        WORKDIR /app
    command: [orchestral, worker, --app, "${APP:-studio:runtime}"]
    volumes:
      - ${APP_DIR:?Set APP_DIR to the folder that holds studio.py}:/app:ro
    env_file:
      - path: providers.env # the providers' keys
        required: false
    environment:
      DATABASE_URL: host=postgres user=orchestral dbname=orchestral
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
      TEMPORAL_ADDRESS: temporal:7233
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
      AWS_ACCESS_KEY_ID: orchestral
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?Set S3_SECRET}
    depends_on:
      postgres: { condition: service_healthy }
      temporal: { condition: service_healthy }
      bucket: { condition: service_completed_successfully }
    deploy: { replicas: 3 }
    restart: unless-stopped
    stop_grace_period: 31m # a worker exits once its paid calls end, at the latest at Policy.call_deadline

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: orchestral
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=orchestral]
      interval: 5s
      retries: 20
    restart: unless-stopped

  # Temporal's development server. For production, use a Temporal cluster or Temporal Cloud.
  temporal:
    image: temporalio/temporal:1.8.1
    command: server start-dev --ip 0.0.0.0 --db-filename /home/temporal/temporal.db --sqlite-pragma journal_mode=WAL
    volumes: [temporal:/home/temporal]
    ports: ["127.0.0.1:8233:8233"] # its UI has no sign-in
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace=default]
      interval: 5s
      retries: 20
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.48
    command: server -dir=/data -ip=s3 -ip.bind=0.0.0.0 -s3 -volume.max=0 -master.volumeSizeLimitMB=1024 -master.telemetry=false
    environment:
      AWS_ACCESS_KEY_ID: orchestral
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?Set S3_SECRET}
    volumes: [media:/data]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 20
    restart: unless-stopped

  bucket:
    image: chrislusf/seaweedfs:4.48
    entrypoint:
      - sh
      - -c
      - echo s3.bucket.list | weed shell -master=s3:9333 | grep -qw studio-media ||
        echo s3.bucket.create -name studio-media | weed shell -master=s3:9333
    depends_on:
      s3: { condition: service_healthy }

volumes:
  postgres:
  temporal:
  media:
