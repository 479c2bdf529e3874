# On AWS, upstream serves the first two alone.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata: { name: classic }
    spec: &balanced { type: LoadBalancer, ports: [{ port: 80 }] }
  - apiVersion: v1
    kind: Service
    metadata:
      name: network
      annotations: { service.beta.kubernetes.io/aws-load-balancer-type: nlb }
    spec: *balanced
  - apiVersion: v1
    kind: Service
    metadata:
      name: external
      annotations: { service.beta.kubernetes.io/aws-load-balancer-type: external }
      finalizers: [service.kubernetes.io/load-balancer-cleanup]
    spec: *balanced
  - apiVersion: v1
    kind: Service
    metadata: { name: classed }
    spec: { type: LoadBalancer, loadBalancerClass: service.k8s.aws/nlb, ports: [{ port: 80 }] }
