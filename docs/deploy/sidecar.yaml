# Runs `lake maintain --watch` beside an application, on the volume that has its tables. See ../recipes/huge-folder.md.
apiVersion: v1
kind: Pod
metadata:
  name: app
spec:
  securityContext:
    # Both containers run as the user that owns the tables.
    runAsUser: 1000
    runAsGroup: 1000
    fsGroup: 1000
  containers:
    - name: app
      image: app:latest
      volumeMounts:
        - { name: tables, mountPath: /data/lancedb }
    - name: lake
      image: lake:latest
      args: ["maintain", "/data/lancedb", "--watch"]
      resources:
        requests: { cpu: 100m, memory: 256Mi }
        limits: { memory: 4Gi }
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
      # /tmp must be writable, because Lance spills to it when it builds a large index.
      volumeMounts:
        - { name: tables, mountPath: /data/lancedb }
        - { name: tmp, mountPath: /tmp }
  volumes:
    - { name: tables, persistentVolumeClaim: { claimName: tables } }
    - { name: tmp, emptyDir: {} }
