# docker compose up --build --scale worker=3
name: exemplar

x-role: &role
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    redis:
      condition: service_healthy

services:
  redis:
    image: valkey/valkey:9-alpine
    entrypoint:
      - sh
      - -c
      - |
        # Valkey exits when its disk is full. It then starts again with this room, for deletes.
        free_kib=$$(df -Pk . | awk 'END { print $$4 }')
        if [ "$$free_kib" -lt 8192 ]; then
          rm -f reserve
        elif [ "$$free_kib" -gt 262144 ] && [ ! -e reserve ]; then
          fallocate -l 67108864 reserve
        fi
        # A power cut can leave the log's last write unfinished. Nobody was told of that one.
        for log in appendonlydir/*.incr.aof; do
          [ -s "$$log" ] && ! report=$$(valkey-check-aof "$$log") || continue
          whole=$$(echo "$$report" | sed -n 's/.*ok_up_to=\([0-9]*\).*/\1/p')
          if [ -z "$$whole" ] ||
            tail -c "+$$((whole + 1))" "$$log" | head -c -1 | grep -aiq '^EXEC.$$'; then
            echo "$$log is damaged after byte $${whole:-0}, and later changes follow the damage." \
              "Restore the volumes from a backup, or give up those changes by truncating it there."
            exit 1
          fi
          truncate -s "$$whole" "$$log"
        done
        exec docker-entrypoint.sh "$$@"
      - sh
    # `always`: an answer follows its write to disk. The log of commands reads in any version.
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --save, "",
              --aof-use-rdb-preamble, "no", --aof-load-truncated, "no", --maxmemory-policy, noeviction,
              --port, "0", --unixsocket, socket/valkey.sock, --unixsocketperm, "666"]
    # Every user of the host can connect to a container's TCP port, published or not. The Unix socket
    # is reachable only by mounting its volume. The image makes all of /data writable for Valkey.
    network_mode: none
    restart: unless-stopped
    volumes: [jobs:/data, socket:/data/socket]
    healthcheck:
      test: [CMD-SHELL, valkey-cli -s socket/valkey.sock ping | grep -q PONG]
      interval: 2s
      start_period: 2m

  api:
    <<: *role
    command: [exemplar, api, --host, 0.0.0.0, --port, "8000"]
    # The API is told of this entry, and refuses to start without keys unless it is on loopback.
    ports: [&published "${EXEMPLAR_PUBLISH:-127.0.0.1:8000}:8000"]
    environment:
      EXEMPLAR_REDIS_URL: unix:///run/valkey/valkey.sock
      EXEMPLAR_REDIS_IS_LOCAL: "true"
      EXEMPLAR_STORAGE_URL: file:///var/lib/exemplar
      EXEMPLAR_API_KEYS: ${EXEMPLAR_API_KEYS:-}
      EXEMPLAR_ALLOW_UNAUTHENTICATED: ${EXEMPLAR_ALLOW_UNAUTHENTICATED:-}
      EXEMPLAR_PUBLISHED_AS: *published
      EXEMPLAR_ROOT_PATH: ${EXEMPLAR_ROOT_PATH:-}
      EXEMPLAR_ALLOWED_HOSTS: api
      EXEMPLAR_CORS_ORIGINS: ${EXEMPLAR_CORS_ORIGINS:-}
      EXEMPLAR_WEBHOOK_PREFIXES: ${EXEMPLAR_WEBHOOK_PREFIXES:-}
      EXEMPLAR_WEBHOOK_SECRET: ${EXEMPLAR_WEBHOOK_SECRET:-}
    volumes: [payloads:/var/lib/exemplar, socket:/run/valkey]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *role
    command: [exemplar, worker]
    environment:
      EXEMPLAR_REDIS_URL: unix:///run/valkey/valkey.sock
      EXEMPLAR_STORAGE_URL: file:///var/lib/exemplar
    volumes: [kernels:/var/cache/exemplar, payloads:/var/lib/exemplar, socket:/run/valkey]
    healthcheck:
      test: [CMD, python, -m, exemplar_worker.health]
      interval: 15s
      start_period: 5m

volumes:
  jobs:
  kernels:
  payloads:
  socket:
