# One shared daemon, and a job of two pods that logs to it. Push the images of docker/Dockerfile, name them here, then:
#
#   rankcast keygen keys
#   kubectl create secret generic rankcast-server --from-file=keys/server.key_secret
#   kubectl create secret generic rankcast-allowed --from-file=keys/allowed
#   kubectl create secret generic rankcast-client --from-file=keys/server.key --from-file=keys/client.key_secret
#   kubectl create secret generic wandb --from-file=api-key=FILE     # only for W&B
#   kubectl apply -f kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata: { name: rankcast }
data:
  rankcast.toml: |
    root = "/runs"
    listen = "tcp://0.0.0.0:7227"
    http = "0.0.0.0:7228"
    keys = "/keys"
    workers = 4
    allowed_sinks = ["tensorboard", "wandb", "console"]
---
apiVersion: v1
kind: Service
metadata: { name: rankcast }
spec:
  selector: { app: rankcast }
  ports:
    - { name: ranks, port: 7227 }
    - { name: http, port: 7228 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: rankcast }
spec:
  serviceName: rankcast
  replicas: 1 # a run has one writer
  selector:
    matchLabels: { app: rankcast }
  template:
    metadata:
      labels: { app: rankcast }
    spec:
      terminationGracePeriodSeconds: 40 # the drain takes up to 25 s
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 }
      containers:
        - name: daemon
          image: rankcast:0.1.0
          command: [rankcast, daemon, --config, /etc/rankcast/rankcast.toml]
          env:
            - name: WANDB_API_KEY
              valueFrom:
                secretKeyRef: { name: wandb, key: api-key, optional: true }
          ports:
            - { name: ranks, containerPort: 7227 }
            - { name: http, containerPort: 7228 }
          readinessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 8
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 8
            failureThreshold: 6
          resources:
            requests: { cpu: "2", memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/rankcast }
            - { name: keys, mountPath: /keys/server.key_secret, subPath: server.key_secret }
            - { name: allowed, mountPath: /keys/allowed } # no subPath, so changes to the secret arrive
            - { name: runs, mountPath: /runs }
            - { name: state, mountPath: /state }
            - { name: spool, mountPath: /spool }
      volumes:
        - { name: config, configMap: { name: rankcast } }
        - { name: keys, secret: { secretName: rankcast-server, defaultMode: 288 } } # 0440
        - { name: allowed, secret: { secretName: rankcast-allowed } }
        - { name: spool, emptyDir: { medium: Memory } }
  volumeClaimTemplates:
    - metadata: { name: runs }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 100Gi } }
    - metadata: { name: state } # a block volume: the inboxes are SQLite, which cannot be on NFS
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 20Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: example }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { job-name: example }
---
apiVersion: batch/v1
kind: Job
metadata: { name: example }
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      subdomain: example
      restartPolicy: OnFailure # the pod stays, and the restarted ranks deliver what the failed ones left
      securityContext: { runAsNonRoot: true, runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000 }
      containers:
        - name: trainer
          image: rankcast-trainer:0.1.0
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=2
            - --node-rank=$(NODE_RANK)
            - --master-addr=example-0.example
            - /opt/example/train.py
            - example
          env:
            - { name: RANKCAST_ADDRESS, value: "tcp://rankcast:7227" }
            - { name: RANKCAST_KEYS, value: /keys }
            - name: NODE_RANK
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']" }
          volumeMounts:
            - { name: keys, mountPath: /keys }
            - { name: spool, mountPath: /spool }
            - { name: state, mountPath: /state }
      volumes:
        - { name: keys, secret: { secretName: rankcast-client, defaultMode: 288 } }
        - { name: spool, emptyDir: { medium: Memory, sizeLimit: 2Gi } }
        - { name: state, emptyDir: {} }
