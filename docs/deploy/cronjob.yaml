# Runs `lake sweep` in four workers each night. They divide the datasets between them. See ../recipes/kubernetes.md.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lake-sweep
spec:
  schedule: "0 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 21600
  jobTemplate:
    spec:
      parallelism: 4
      completions: 4
      activeDeadlineSeconds: 82800
      # Kubernetes replaces a worker that was evicted or killed. It does not replace any other that exits 1 (a dataset
      # failed) or 2 (bad usage or configuration), because a new worker would fail in the same way.
      completionMode: Indexed
      backoffLimitPerIndex: 2
      podFailurePolicy:
        rules:
          # An evicted worker exits 1 too, so this rule must come first.
          - action: Ignore
            onPodConditions: [{ type: DisruptionTarget }]
          - action: FailIndex
            onExitCodes: { containerName: lake, operator: In, values: [1, 2] }
      template:
        spec:
          restartPolicy: Never
          # Bind this service account to an IAM role that has the permissions in iam-policy.json.
          serviceAccountName: lake
          terminationGracePeriodSeconds: 30
          securityContext:
            runAsNonRoot: true
          containers:
            - name: lake
              image: lake:latest
              args: ["sweep", "--jobs", "4", "--pass-name", "$(JOB_NAME)", "--json"]
              env:
                # With it, a worker that starts late joins the night's pass instead of beginning another.
                - name: JOB_NAME
                  valueFrom:
                    fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" }
                - name: LAKE_CATALOG_URL
                  valueFrom:
                    secretKeyRef: { name: lake, key: catalog-url }
                - name: AWS_REGION
                  value: us-east-1
              resources:
                requests: { cpu: "2", memory: 2Gi }
                limits: { memory: 4Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
              # /tmp must be writable, because Lance spills to it when it builds a large index.
              volumeMounts:
                - { name: tmp, mountPath: /tmp }
          volumes:
            - { name: tmp, emptyDir: {} }
