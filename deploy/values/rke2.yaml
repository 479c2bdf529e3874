# RKE2, with disable-cloud-controller on every server and cloud-provider=external for every kubelet.
apiServer:
  host: 127.0.0.1
  port: 6443

# RKE2's RPMs turn SELinux on, and a confined container may not write to the host's /run.
# Where SELinux is off this has no effect.
seLinuxOptions:
  type: spc_t
