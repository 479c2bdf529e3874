# A web server on every worker, behind each kind of load balancer. /hostname names its Pod, and
# /cgi-bin/client the address that the Pod sees.
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: web, namespace: default }
spec:
  selector:
    matchLabels: &web { app: web }
  template:
    metadata: { labels: *web }
    spec:
      containers:
        - name: web
          image: localhost/lab/busybox:lab
          command: [sh, -c]
          args:
            - |
              mkdir -p /tmp/web/cgi-bin && cd /tmp/web && cp /etc/hostname .
              printf '#!/bin/sh\nprintf "\\r\\n$REMOTE_ADDR"\n' >cgi-bin/client
              chmod +x cgi-bin/client
              httpd -f -p 0.0.0.0:80 &
              # It serves until every kube-proxy has heard of its end, and finishes what is open.
              trap "sleep 5; kill $!; while pidof httpd; do sleep 0.5; done; exit" TERM
              wait
          readinessProbe: { tcpSocket: { port: 80 }, periodSeconds: 1, timeoutSeconds: 5 }
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata:
      name: classic
      namespace: default
      annotations: &classic
        # Without it, a Node's removal cuts the requests that are under way.
        service.beta.kubernetes.io/aws-load-balancer-connection-draining-enabled: "true"
        service.beta.kubernetes.io/aws-load-balancer-healthcheck-interval: "5"
        service.beta.kubernetes.io/aws-load-balancer-healthcheck-timeout: "4"
        service.beta.kubernetes.io/aws-load-balancer-healthcheck-unhealthy-threshold: "2"
    spec: &cluster
      type: LoadBalancer
      selector: { app: web }
      ports: [{ port: 80 }]
      loadBalancerSourceRanges: [203.0.113.0/24]
  - apiVersion: v1
    kind: Service
    metadata: { name: classic-local, namespace: default, annotations: *classic }
    spec: &local
      type: LoadBalancer
      selector: { app: web }
      ports: [{ port: 80 }]
      loadBalancerSourceRanges: [203.0.113.0/24]
      externalTrafficPolicy: Local
  - apiVersion: v1
    kind: Service
    metadata:
      name: network
      namespace: default
      annotations: &network
        service.beta.kubernetes.io/aws-load-balancer-type: nlb
        service.beta.kubernetes.io/aws-load-balancer-healthcheck-interval: "5"
        service.beta.kubernetes.io/aws-load-balancer-healthcheck-healthy-threshold: "2"
        service.beta.kubernetes.io/aws-load-balancer-healthcheck-unhealthy-threshold: "2"
    spec: *cluster
  - apiVersion: v1
    kind: Service
    metadata: { name: network-local, namespace: default, annotations: *network }
    spec: *local
  - apiVersion: v1
    kind: Service
    metadata: { name: datagrams, namespace: default, annotations: *network }
    spec:
      type: LoadBalancer
      selector: { app: web }
      ports: [{ port: 9, protocol: UDP }]
      externalTrafficPolicy: Local
