# Serves an archive from `pinnace build --format oci`, whose pinnace.toml has
#
#   [http]
#   health = "/healthz"
#
# Push it to your registry, and put its name in `image`. docs/containers.md has the steps for HTTPS.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: site
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: site
  template:
    metadata:
      labels:
        app.kubernetes.io/name: site
    spec:
      automountServiceAccountToken: false
      # The preStop sleep, the default --grace, and a little more.
      terminationGracePeriodSeconds: 55
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: site
          image: registry.example.com/site:latest
          args:
            - --publish=0.0.0.0:8080:80
            - --metrics=0.0.0.0:9100
            - --mem=128
          ports:
            - name: http
              containerPort: 8080
            - name: metrics
              containerPort: 9100
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
          lifecycle:
            # The Service must stop sending clients before the ports close. On a busy node that takes seconds.
            preStop:
              sleep:
                seconds: 20
          resources:
            requests:
              cpu: 100m
              memory: 32Mi
            limits:
              # The guest's memory, and the relay's buffers at their fullest.
              memory: 448Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: v1
kind: Service
metadata:
  name: site
spec:
  selector:
    app.kubernetes.io/name: site
  ports:
    - name: http
      port: 80
      targetPort: http
