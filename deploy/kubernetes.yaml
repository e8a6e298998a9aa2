# Three agents on one PostgreSQL job database. docs/install.md has the two secrets that they need.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sqlfleet
spec:
  replicas: 3
  selector:
    matchLabels: { app: sqlfleet }
  template:
    metadata:
      labels: { app: sqlfleet }
    spec:
      # The agent's grace, and 15 s to stop scripts at their servers.
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # These would be variables that start with SQLFLEET_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app: sqlfleet }
      containers:
        - name: agent
          image: YOUR_IMAGE
          args:
            - agent
            - --grace=25s
            - --listen=0.0.0.0:8700
            - --tls-cert=/etc/sqlfleet/tls/tls.crt
            - --tls-key=/etc/sqlfleet/tls/tls.key
            - --log-format=json
          env:
            # Named, so that no pod starts on a SQLite job database of its own.
            - name: SQLFLEET_JOB_DB
              valueFrom:
                secretKeyRef: { name: sqlfleet, key: SQLFLEET_JOB_DB }
          envFrom:
            - secretRef: { name: sqlfleet }
          ports:
            - { name: https, containerPort: 8700 }
          startupProbe:
            httpGet: { path: /health/live, port: https, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /health, port: https, scheme: HTTPS }
            periodSeconds: 5
          # Not /health: an agent that waits for its job database holds outcomes that a restart would lose.
          livenessProbe:
            httpGet: { path: /health/live, port: https, scheme: HTTPS }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tls, mountPath: /etc/sqlfleet/tls, readOnly: true }
            - { name: spool, mountPath: /tmp }
      volumes:
        - name: tls
          secret: { secretName: sqlfleet-tls, defaultMode: 288 } # 0440
        - name: spool
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: sqlfleet
spec:
  selector: { app: sqlfleet }
  # A query's rows are with the agent that ran it.
  sessionAffinity: ClientIP
  ports:
    - { name: https, port: 8700, targetPort: https }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sqlfleet
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: sqlfleet }
