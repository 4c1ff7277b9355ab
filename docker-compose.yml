# A warehouse with the gateway in front of it. The password goes into a URL, so use letters and digits.
#
#   POSTGRES_PASSWORD=secret docker compose up --build
#   psql -h 127.0.0.1 -p 6543 -U postgres warehouse
#
# With Superset at http://127.0.0.1:8088, for the user admin and the same password:
#
#   POSTGRES_PASSWORD=secret docker compose --profile superset up --build
services:
  warehouse:
    image: postgres:18-bookworm
    environment:
      POSTGRES_DB: warehouse
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes:
      - warehouse:/var/lib/postgresql
    healthcheck:
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=postgres"]
      interval: 2s
      retries: 30

  cubegate:
    build: .
    depends_on:
      warehouse:
        condition: service_healthy
    environment:
      CUBEGATE_UPSTREAM: postgres://postgres:${POSTGRES_PASSWORD}@warehouse:5432/warehouse
    ports:
      - 127.0.0.1:6543:6543
      - 127.0.0.1:6544:6544
    volumes:
      - cubes:/var/lib/cubegate
    # Longer than --shutdown-timeout.
    stop_grace_period: 30s

  superset:
    profiles: [superset]
    build:
      # The image comes without a driver for PostgreSQL.
      dockerfile_inline: |
        FROM apache/superset:6.1.0
        USER root
        RUN uv pip install --python /app/.venv/bin/python psycopg2-binary
        USER superset
    depends_on: [cubegate]
    environment:
      PASSWORD: ${POSTGRES_PASSWORD}
      SUPERSET_SECRET_KEY: ${SUPERSET_SECRET_KEY:-$POSTGRES_PASSWORD}
    command:
      - sh
      - -ec
      - |
        superset db upgrade
        superset fab create-admin --username admin --password "$$PASSWORD" \
            --firstname Superset --lastname Admin --email admin@example.com
        superset init
        superset set-database-uri --database_name warehouse --uri "postgresql://postgres:$$PASSWORD@cubegate:6543/warehouse"
        exec /app/docker/entrypoints/run-server.sh
    ports:
      - 127.0.0.1:8088:8088
    volumes:
      - superset:/app/superset_home

volumes:
  warehouse:
  cubes:
  superset:
