# Two coordinators that share a catalog in etcd, and three nodes. See docs/guides/docker.md.
name: shardfeed-etcd

x-shardfeed: &shardfeed
  build:
    context: ..
    dockerfile: docker/Dockerfile
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # This is longer than Shardfeed allows itself for a shutdown.
  stop_grace_period: 20s

x-node: &node
  <<: *shardfeed
  environment:
    SHARDFEED_SECRET: &secret ${SHARDFEED_SECRET:?set it to a long random text}
    SHARDFEED_PREVIOUS_SECRET: &previous ${SHARDFEED_PREVIOUS_SECRET:-}
    SHARDFEED_HEALTH_PORT: "7000"

x-coordinator: &coordinator
  <<: *shardfeed
  environment:
    SHARDFEED_SECRET: *secret
    SHARDFEED_PREVIOUS_SECRET: *previous
    SHARDFEED_ADMIN: ${SHARDFEED_ADMIN:?set it to user:password}
  command: >-
    coordinator --dir /data --host 0.0.0.0 --port 5984 --etcd http://etcd:2379
    --node node1=node1:7000 --node node2=node2:7000 --node node3=node3:7000
  # This only makes the coordinator stop first. The processes can start in any order.
  depends_on: [etcd, node1, node2, node3]

services:
  coordinator1:
    <<: *coordinator
    ports: ["127.0.0.1:${SHARDFEED_PORT:-5984}:5984"]
    volumes: ["coordinator1:/data"]
  coordinator2:
    <<: *coordinator
    ports: ["127.0.0.1:${SHARDFEED_PORT_2:-5985}:5984"]
    volumes: ["coordinator2:/data"]
  node1:
    <<: *node
    command: node --name node1 --dir /data --host 0.0.0.0 --port 7000
    volumes: ["node1:/data"]
  node2:
    <<: *node
    command: node --name node2 --dir /data --host 0.0.0.0 --port 7000
    volumes: ["node2:/data"]
  node3:
    <<: *node
    command: node --name node3 --dir /data --host 0.0.0.0 --port 7000
    volumes: ["node3:/data"]
  etcd:
    build:
      context: .
      dockerfile: etcd.Dockerfile
    restart: unless-stopped
    command: >-
      --data-dir /data --auto-compaction-retention 24h
      --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://etcd:2379
    volumes: ["etcd:/data"]

volumes:
  coordinator1:
  coordinator2:
  etcd:
  node1:
  node2:
  node3:
