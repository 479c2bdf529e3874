# Talos, with cluster.externalCloudProvider.enabled. KubePrism, on by default since 1.6,
# balances over every API server.
apiServer:
  host: localhost
  port: 7445

# With SELinux enforcing, which is not Talos's default, Pods may not write to the host's /run.
# Let the services meet over loopback instead:
#   socket: { enabled: false }
#   tls: { enabled: true }
