# Builds /data/recipe.yaml into /data/out in 8 parts. It needs a ReadWriteMany claim
# named ingot-work, and an image of yours that has ingot, glibc, sh and CA certificates.
#
#   kubectl apply -f kubernetes.yaml
#   kubectl wait --for=condition=complete --timeout=2h job/ingot-parts
#   kubectl patch job ingot-join -p '{"spec": {"suspend": false}}'
apiVersion: batch/v1
kind: Job
metadata:
  name: ingot-parts
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: ingot
          image: ingot
          workingDir: /data
          command: [sh, -c, 'exec ingot build recipe.yaml -o out --part `expr $JOB_COMPLETION_INDEX + 1`/8']
          env: [{name: HF_HOME, value: /data/hub}, {name: INGOT_CACHE, value: /data/cache}]
          resources:
            requests: {cpu: "16", memory: 8Gi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: ingot-work}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ingot-join
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: ingot
          image: ingot
          workingDir: /data
          command: [sh, -c, 'exec ingot build recipe.yaml -o out --join']
          env: [{name: HF_HOME, value: /data/hub}, {name: INGOT_CACHE, value: /data/cache}]
          resources:
            requests: {cpu: "16", memory: 8Gi}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: ingot-work}}]
