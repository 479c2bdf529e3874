{{- if .Values.tracing.jaeger.enabled }}
{{- $self := list . "jaeger" }}
{{- $any := include "bulkhead.anyAddress" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
data:
  jaeger.yaml: |
    receivers:
      otlp: { protocols: { grpc: { endpoint: "{{ $any }}:4317" } } }
    exporters:
      jaeger_storage_exporter: { trace_storage: memory }
    extensions:
      jaeger_storage: { backends: { memory: { memory: { max_traces: 20000 } } } }
      # The UI has no login, so only kubectl port-forward reaches it.
      jaeger_query:
        storage: { traces: memory }
        http: { endpoint: "127.0.0.1:16686" }
        grpc: { endpoint: "127.0.0.1:16685" }
    service:
      extensions: [jaeger_storage, jaeger_query]
      pipelines:
        traces: { receivers: [otlp], exporters: [jaeger_storage_exporter] }
      telemetry: { metrics: { level: none } }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
spec:
  selector:
    {{- include "bulkhead.selector" $self | nindent 4 }}
  ports:
    - { name: otlp, port: 4317 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "bulkhead.metadata" $self | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "bulkhead.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "bulkhead.podLabels" $self | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: { kubernetes.io/os: linux }
      tolerations:
        - { key: node-role.kubernetes.io/control-plane, operator: Exists }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: jaeger
          image: {{ quote .Values.tracing.jaeger.image }}
          args: [--config=/etc/jaeger/jaeger.yaml]
          env:
            - { name: OTEL_TRACES_SAMPLER, value: always_off }
          ports:
            - { name: otlp, containerPort: 4317 }
          readinessProbe:
            tcpSocket: { port: otlp }
          securityContext:
            {{- include "bulkhead.confined" . | nindent 12 }}
          resources:
            {{- toYaml .Values.tracing.jaeger.resources | nindent 12 }}
          volumeMounts:
            - { name: config, mountPath: /etc/jaeger, readOnly: true }
      volumes:
        - name: config
          configMap: { name: {{ include "bulkhead.name" $self }} }
{{- end }}
