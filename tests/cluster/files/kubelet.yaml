apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication:
  x509: { clientCAFile: /var/lib/machine/ca.crt }
  webhook: { enabled: false }
authorization: { mode: AlwaysAllow }
tlsCertFile: /var/lib/machine/kubelet.crt
tlsPrivateKeyFile: /var/lib/machine/kubelet.key
resolvConf: ""
# A heartbeat every 3 s, so that a dead machine is soon noticed.
nodeLeaseDurationSeconds: 12
nodeStatusUpdateFrequency: 3s

# Change nothing of the host's.
protectKernelDefaults: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
oomScoreAdj: 0
volumePluginDir: /var/lib/kubelet/volume-plugins

# Take no notice of the host's swap, memory and disks.
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard: { memory.available: "0%" }
imageGCHighThresholdPercent: 100
