# Talos, with cluster.externalCloudProvider.enabled. KubePrism, on by default since 1.6,
# balances over every API server.
apiServer:
  host: localhost
  port: 7445
