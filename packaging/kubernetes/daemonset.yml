# One daemon on each node, which serves the node's address. Pods reach it through /run/roced.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: roced
spec:
  selector:
    matchLabels: {app: roced}
  # A restart ends every connection on the node, so choose its time yourself.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: roced}
    spec:
      hostNetwork: true
      containers:
        - name: roced
          image: roced:0.1.0 # from packaging/Containerfile
          command: [roced, --routed=$(NODE_ADDRESS), --socket=/run/roced/roced.sock, --socket-mode=666, --metrics=9479]
          env:
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
          # Clients trust a socket that root opened. The daemon needs no capability.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          readinessProbe:
            exec:
              command: [roce, status]
          resources:
            requests: {cpu: "1", memory: 256Mi}
          volumeMounts:
            - {name: socket, mountPath: /run/roced}
      volumes:
        - name: socket
          hostPath: {path: /run/roced, type: DirectoryOrCreate}
