# Three nodes on one host, with TLS and tokens. See docs/containers.md.
name: decree

x-container: &container
  image: decree
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-node: &node
  <<: *container
  depends_on:
    certs: {condition: service_completed_successfully}
  restart: unless-stopped
  # On SIGTERM a node hands over and drains, which takes under 10 s at the default settings.
  stop_grace_period: 30s

x-settings: &settings
  DECREE_NODE_PEERS: n1=n1:7402,n2=n2:7402,n3=n3:7402
  DECREE_NODE_TLS_CA: /etc/decree/ca.pem
  DECREE_NODE_TOKENS: /etc/decree/tokens

services:
  # Makes the authority and the tokens once, and renews the certificates each time. The authority's key stays off the nodes.
  certs:
    <<: *container
    entrypoint:
      - sh
      - -ec
      - |
        decree-node certs --dir /var/lib/decree n1 n2 n3
        cd /var/lib/decree
        cp ca.pem tokens n?.pem n?.key /etc/decree/
    healthcheck: {disable: true}
    network_mode: none
    volumes: ["authority:/var/lib/decree", "certs:/etc/decree"]

  n1:
    <<: *node
    environment:
      <<: *settings
      DECREE_NODE_ID: n1
      DECREE_NODE_TLS_CERT: /etc/decree/n1.pem
      DECREE_NODE_TLS_KEY: /etc/decree/n1.key
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:7401:7401"]
    volumes: ["n1:/var/lib/decree", "certs:/etc/decree:ro"]

  n2:
    <<: *node
    environment:
      <<: *settings
      DECREE_NODE_ID: n2
      DECREE_NODE_TLS_CERT: /etc/decree/n2.pem
      DECREE_NODE_TLS_KEY: /etc/decree/n2.key
    ports: ["127.0.0.1:7410:7400", "127.0.0.1:7411:7401"]
    volumes: ["n2:/var/lib/decree", "certs:/etc/decree:ro"]

  n3:
    <<: *node
    environment:
      <<: *settings
      DECREE_NODE_ID: n3
      DECREE_NODE_TLS_CERT: /etc/decree/n3.pem
      DECREE_NODE_TLS_KEY: /etc/decree/n3.key
    ports: ["127.0.0.1:7420:7400", "127.0.0.1:7421:7401"]
    volumes: ["n3:/var/lib/decree", "certs:/etc/decree:ro"]

volumes:
  authority:
  certs:
  n1:
  n2:
  n3:
