# A pod that uses its node's daemon. It needs no privilege and no host network.
apiVersion: v1
kind: Pod
metadata:
  name: roced-sample
spec:
  restartPolicy: Never
  containers:
    - name: sample
      image: roced:0.1.0
      command: [roce, run, --, roce-perf, write_bw, --loopback, --peer-dev=roced0]
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: socket, mountPath: /run/roced, readOnly: true}
  volumes:
    - name: socket
      hostPath: {path: /run/roced, type: Directory}
