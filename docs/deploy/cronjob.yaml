# Four workers share one pass each night. See ../production.md.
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
      # A killed worker is replaced. Exit code 1 means that a dataset failed, which a new worker would only repeat.
      completionMode: Indexed
      backoffLimitPerIndex: 2
      podFailurePolicy:
        rules:
          - action: FailIndex
            onExitCodes: { containerName: lake, operator: In, values: [1, 2] }
      template:
        spec:
          restartPolicy: Never
          # Bind it to a role with iam-policy.json.
          serviceAccountName: lake
          terminationGracePeriodSeconds: 30
          securityContext:
            runAsNonRoot: true
          containers:
            - name: lake
              image: lake:latest
              args: ["sweep", "--jobs", "4", "--json"]
              env:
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
              # Lance spills to /tmp when it builds a large index.
              volumeMounts:
                - { name: tmp, mountPath: /tmp }
          volumes:
            - { name: tmp, emptyDir: {} }
