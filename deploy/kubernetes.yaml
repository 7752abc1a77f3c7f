# Three nodes with TLS and tokens, in any namespace. They need the Secret "decree"; see docs/containers.md.
apiVersion: v1
kind: Service
metadata:
  name: decree-peers
  labels: {app.kubernetes.io/name: decree}
spec:
  clusterIP: None
  # No node is ready before it has found its peers.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: decree}
  ports:
    - {name: grpc, port: 7400}
    - {name: http, port: 7401}
    - {name: peers, port: 7402}
---
# One address that leads to any ready node.
apiVersion: v1
kind: Service
metadata:
  name: decree
  labels: {app.kubernetes.io/name: decree}
spec:
  selector: {app.kubernetes.io/name: decree}
  ports:
    - {name: grpc, port: 7400}
    - {name: http, port: 7401}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: decree
  labels: {app.kubernetes.io/name: decree}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: decree}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: decree
  labels: {app.kubernetes.io/name: decree}
spec:
  serviceName: decree-peers
  replicas: 3
  # In order, the first pod would wait for ever: bootstrap needs all, and readiness a majority.
  podManagementPolicy: Parallel
  updateStrategy: {type: RollingUpdate}
  # Time for a restarted node to catch up, before the next one stops.
  minReadySeconds: 15
  selector:
    matchLabels: {app.kubernetes.io/name: decree}
  template:
    metadata:
      labels: {app.kubernetes.io/name: decree}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The pause below, and under 10 s to hand over and drain.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        # Two nodes on one host would fail together. Remove this to try it on a single host.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: decree}
      containers:
        - name: node
          # A placeholder, which no registry can serve. Put your own image here.
          image: decree.invalid/decree:local
          env:
            - name: DECREE_NODE_ID
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: DECREE_NODE_PEERS
              value: |
                decree-0=decree-0.decree-peers:7402
                decree-1=decree-1.decree-peers:7402
                decree-2=decree-2.decree-peers:7402
            - {name: DECREE_NODE_TLS_CERT, value: "/etc/decree/$(DECREE_NODE_ID).pem"}
            - {name: DECREE_NODE_TLS_KEY, value: "/etc/decree/$(DECREE_NODE_ID).key"}
            - {name: DECREE_NODE_TLS_CA, value: /etc/decree/ca.pem}
            - {name: DECREE_NODE_TOKENS, value: /etc/decree/tokens}
            - {name: DECREE_NODE_SECRETS_DIR, value: /etc/decree-secrets}
            - {name: DECREE_NODE_LOG_FORMAT, value: json}
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: http, containerPort: 7401}
            - {name: peers, containerPort: 7402}
          # Not /ready: a restart brings no majority back.
          livenessProbe:
            httpGet: {path: /live, port: http, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /ready, port: http, scheme: HTTPS}
            # Longer than DNS keeps the pod's old address, 30 s as a rule. Until then
            # it reaches its peers but they may not reach it, so no other pod may be stopped.
            initialDelaySeconds: 35
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # The Service has to stop sending new connections before the node refuses them.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/decree}
            - {name: certs, mountPath: /etc/decree, readOnly: true}
            - {name: secrets, mountPath: /etc/decree-secrets, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: decree, defaultMode: 288} # 0440
        # Databases' and sinks' passwords. Apart from the keys, since an admin can have these sent anywhere.
        - name: secrets
          secret: {secretName: decree-secrets, defaultMode: 288, optional: true}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
