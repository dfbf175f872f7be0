# One node, on port 8000:     docker compose up
# Three nodes, on port 8080:  CLICKODDS_TOKEN=... docker compose up balancer

x-server: &server
  build: .
  restart: unless-stopped
  stop_grace_period: 1m

x-node: &node
  <<: *server
  profiles: [cluster]
  environment:
    CLICKODDS_CLUSTER: valkey://valkey
    CLICKODDS_TOKEN:
    CLICKODDS_APP_TOKEN:
  networks: [front, log]
  depends_on:
    valkey:
      condition: service_healthy

services:
  clickodds:
    <<: *server
    environment:
      CLICKODDS_TOKEN:
      CLICKODDS_APP_TOKEN:
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["data:/data"]

  valkey:
    profiles: [cluster]
    image: valkey/valkey:9
    command: [valkey-server, --appendonly, "yes", --appendfsync, always, --save, "",
              --maxmemory-policy, noeviction]
    restart: unless-stopped
    networks: [log]
    volumes: ["valkey:/data"]
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 2s
      start_period: 2m

  node1: {<<: *node, volumes: ["node1:/data"]}
  node2: {<<: *node, volumes: ["node2:/data"]}
  node3: {<<: *node, volumes: ["node3:/data"]}

  balancer:
    profiles: [cluster]
    image: haproxy:3.2
    restart: unless-stopped
    networks: [front]
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [node1, node2, node3]

networks:
  front:
  log:
    internal: true

volumes:
  data:
  valkey:
  node1:
  node2:
  node3:
